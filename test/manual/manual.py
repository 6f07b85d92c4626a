"""What the tests of the manual share: its pages, and a shell in which its commands run."""

import os
import re
import subprocess
import sys
import unittest
from pathlib import Path
from typing import NamedTuple, NoReturn

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("LOCKSTEP_BUILD", ROOT / "build")).resolve()
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# As any user, on any number of cores, with Open MPI 4 or 5, and without a search for adapters.
ANYWHERE = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_ess_singleton_isolated": "1",
}


class Block(NamedTuple):
    """Fenced code, and the paragraph before it."""

    language: str
    code: str
    lead: str


class Page(NamedTuple):
    path: Path

    def __str__(self) -> str:
        return str(self.path.relative_to(ROOT))

    def text(self) -> str:
        return self.path.read_text(encoding="utf-8")

    def prose(self) -> str:
        return FENCED.sub("", self.text())

    def blocks(self) -> list[Block]:
        text = self.text()
        return [
            Block(found[1], found[2], text[: found.start()].rstrip().rpartition("\n\n")[2])
            for found in FENCED.finditer(text)
        ]

    def commands(self) -> list[str]:
        """Those of its shell blocks, each on one line and without its comment."""
        code = "".join(block.code for block in self.blocks() if block.language == "sh")
        lines = (re.sub(r"(^|\s)#.*", "", line) for line in code.replace("\\\n", "").splitlines())
        return [line.strip() for line in lines if line.strip()]


def shell(line: str, folder: Path) -> subprocess.CompletedProcess[str]:
    """Runs one command. Past two minutes, a launcher gets the chance to end its ranks."""
    return subprocess.run(
        ["timeout", "--kill-after=10", "120", "bash", "-c", f"exec {line}"],
        cwd=folder,
        env=os.environ | ANYWHERE | {"LOCKSTEP_CACHE": str(folder / ".cache")},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
    )


def main() -> NoReturn:
    """Runs the calling file's cases, and ends with the tally that scripts/test reads."""
    result = unittest.main(exit=False).result
    # A case counts once, however many of its subtests fail.
    failed = len({test.id().split()[0] for test, _ in result.failures + result.errors})
    print(f"test cases: passed={result.testsRun - failed} failed={failed} skipped=0")
    sys.exit(0 if result.wasSuccessful() else 1)
