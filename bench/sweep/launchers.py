"""The ways to start ranks. Each gives a rank the same number of cores at every rank count."""

from __future__ import annotations

import math
import os
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Launcher(ABC):
    cores_per_rank: int = 1
    #: None leaves the placement to the launcher.
    ranks_per_host: int | None = None
    #: The user's own arguments.
    extra: list[str] = field(default_factory=list)

    @abstractmethod
    def prefixes(self, ranks: int, timeout_ms: float) -> list[list[str]]:
        """The command that binds the ranks, and then any that starts them without room."""

    @property
    def queues(self) -> bool:
        """Whether a run may wait for its turn."""
        return False


class Mpirun(Launcher):
    """Open MPI 4 and 5."""

    def prefixes(self, ranks: int, timeout_ms: float) -> list[list[str]]:
        start = ["mpirun", *(["--allow-run-as-root"] if os.geteuid() == 0 else [])]
        start += ["-np", str(ranks), *self.extra]
        if any(word.lstrip("-").startswith(("map-by", "bind-to")) for word in self.extra):
            return [start]
        mapping = f"ppr:{self.ranks_per_host}:node" if self.ranks_per_host else "slot"
        return [
            [*start, "--map-by", f"{mapping}:PE={self.cores_per_rank}", "--bind-to", "core"],
            [*start, "--map-by", f"{mapping}:OVERSUBSCRIBE", "--bind-to", "none"],
        ]


class Slurm(Launcher):
    """A step of the allocation around the sweep, or else a job for each run."""

    def prefixes(self, ranks: int, timeout_ms: float) -> list[list[str]]:
        start = ["srun", "--mpi=pmix", "--kill-on-bad-exit=1", f"--ntasks={ranks}"]
        # With one thread a core, SLURM's CPUs are cores.
        start += [f"--cpus-per-task={self.cores_per_rank}", "--threads-per-core=1"]
        start += ["--cpu-bind=cores"]
        if self.ranks_per_host:
            start += [f"--nodes={math.ceil(ranks / self.ranks_per_host)}"]
            start += [f"--ntasks-per-node={min(ranks, self.ranks_per_host)}"]
        if self.queues:
            # A job stops itself shortly before its limit, and the timeout should come first.
            minutes = math.ceil(timeout_ms / 6e4) + 5
            return [[*start, "--job-name=scaling", f"--time={minutes}", *self.extra]]
        return [[*start, *self.extra], [*start, "--overcommit", *self.extra]]

    @property
    def queues(self) -> bool:
        return "SLURM_JOB_ID" not in os.environ


@dataclass(frozen=True)
class Netns(Launcher):
    """Hosts that are network namespaces of this machine."""

    rate: float | None = None

    def prefixes(self, ranks: int, timeout_ms: float) -> list[list[str]]:
        each = self.ranks_per_host or 1
        hosts = ",".join(str(min(each, ranks - first)) for first in range(0, ranks, each))
        rate = ["--rate", f"{self.rate / 1e3:.0f}kbit"] if self.rate else []
        script = str(ROOT / "scripts/netns-cluster")
        return [[script, "--ranks", hosts, "--cores", str(self.cores_per_rank), *rate, *self.extra]]
