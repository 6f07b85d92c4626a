"""What Lockstep and its rivals have in common."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from .launch import Line, find_line
from .workloads import Job, Length


class Sample(NamedTuple):
    """The figures of one run."""

    step_ms: float
    # From the launcher's start to the line that reports step 1.
    first_step_s: float
    peak_mib: float
    versions: dict[str, str]
    # The share of the longest job's steps during which all jobs were in their steps.
    overlap: float = 1


class Contestant(Protocol):
    @property
    def name(self) -> str: ...

    def absence(self) -> str | None:
        """Why it cannot run on this machine, with the remedy."""

    def run(self, job: Job, length: Length) -> Sample:
        """Raises `Failed` if there is no sample."""


def first_step_of(output: Sequence[Line]) -> float:
    return find_line(output, r"step 1\b").seconds


def mpirun(job: Job, scratch: Path, core: int | None = None) -> list[str]:
    if job.device == "cuda":  # A GPU's rank has threads that feed it, which one core holds back.
        binding = "--bind-to none"
    elif core is None:
        binding = f"--map-by slot:PE={job.threads} --bind-to core"
    else:
        binding = f"--cpu-set {core} --bind-to core"
    return [
        *f"mpirun --allow-run-as-root -np {job.ranks} {binding}".split(),
        *("--mca", "btl_tcp_if_include", "lo"),
        # Launchers that start at the same moment race for a shared folder.
        *("--mca", "orte_tmpdir_base", str(scratch)),
    ]
