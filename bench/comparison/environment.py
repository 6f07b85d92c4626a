"""The Pythons that run the programs in bench/peers."""

import shutil
from pathlib import Path

PROGRAMS = Path(__file__).resolve().parents[1] / "peers"


class Environment:
    def __init__(self, name: str, envs: Path, python: str | None) -> None:
        """`name` is as bench/peers/install has it. `python` stands in for those of DDP."""
        self.name = name
        self.envs = envs
        self.bin = envs / name / "bin"
        self.python = (name in ("torch", "imported") and python) or str(self.bin / "python")

    def absence(self) -> str | None:
        if shutil.which(self.python):
            return None
        return f"not installed: run bench/peers/install {self.name}"
