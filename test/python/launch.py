"""Runs the scripts in this folder as jobs. The package must be importable, as from build/."""

import os
import subprocess
import sys
import tempfile
import tomllib
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent
TIMEOUT_SECONDS = 600


def write_entry_points(folder: Path) -> None:
    """Describes the package as pip would, so that PyTorch finds its plugins."""
    project = tomllib.loads((HERE.parents[1] / "pyproject.toml").read_text())["project"]
    metadata = folder / "lockstep-0.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: lockstep\nVersion: 0\n")
    with (metadata / "entry_points.txt").open("w") as file:
        for group, points in project["entry-points"].items():
            print(f"[{group}]", *map(" = ".join, points.items()), sep="\n", file=file)


class JobTest(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        write_entry_points(self.folder / "site")

    def job(self, ranks: int, *words: str, code: int = 0, **variables: str) -> str:
        """Returns stdout and stderr. With 0 ranks there is no mpirun."""
        launcher = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-np", str(ranks)]
        paths = [str(self.folder / "site"), str(HERE), *os.getenv("PYTHONPATH", "").split(":")]
        variables["PYTHONPATH"] = ":".join(str(Path(path).resolve()) for path in paths if path)
        limit = ["timeout", "--kill-after=10", str(TIMEOUT_SECONDS)]
        done = subprocess.run(
            [*limit, *(launcher if ranks else []), sys.executable, "-m", *words],
            cwd=self.folder,
            env=os.environ | {"OMP_NUM_THREADS": "1"} | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        self.assertEqual(done.returncode, code, done.stdout)
        return done.stdout
