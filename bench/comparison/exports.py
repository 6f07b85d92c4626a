"""The .pt2 files from which Lockstep trains the imported workloads."""

from pathlib import Path
from typing import NamedTuple

from .environment import PROGRAMS, Environment
from .launch import Command, Failed, run_together


class Exports(NamedTuple):
    folder: Path
    environment: Environment
    timeout: float

    def file_of(self, model: str) -> Path:
        """Exports the model unless the folder has it already."""
        path = self.folder / f"{model}.pt2"
        if not path.exists():
            try:
                self._export(model, path)
            except Failed as failure:
                raise Failed(f"cannot export it: {failure}", failure.details) from None
            except OSError as error:
                raise Failed(f"cannot export it: {error}") from None
        return path

    def _export(self, model: str, path: Path) -> None:
        if absence := self.environment.absence():
            raise Failed(absence)
        self.folder.mkdir(parents=True, exist_ok=True)
        # A later call must not take an interrupted export for a whole one.
        partial = path.with_suffix(".partial.pt2")
        program = [self.environment.python, str(PROGRAMS / "imported_models.py")]
        run_together([Command([*program, model, partial], {})], self.timeout)
        partial.replace(path)
