"""What a sweep asked for and measured. Points and the forecast are computed from this alone."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from .seats import Seat
from .traces import Profile, Sum

#: The parts of a step, as summary.json names them.
PARTS = ("input", "compute", "communication", "waiting")
MOST_LOAD = 10


@dataclass(frozen=True)
class Setup:
    mode: str
    ranks: list[int]
    launcher: str
    repeats: int
    cores_per_rank: int
    threads: int
    #: Of the links between namespace hosts.
    rate: float | None
    command: str
    directory: str
    started: str
    versions: dict[str, str]
    environment: dict[str, str]
    #: The percentage of a rank's cores that other programs may take in a run that counts.
    most_load: int = MOST_LOAD


@dataclass
class Run:
    #: "trial", "repeat", "allreduce" or "trace".
    purpose: str
    ranks: int
    #: Under runs/: the run's folder, and with .out and .err its logs.
    name: str
    command: str = ""
    started: str = ""
    exit_code: int | None = None
    failure: str = ""
    seats: list[Seat] = field(default_factory=list)
    device: str = ""
    batch_size: int = 0
    #: The run's summary.json.
    summary: dict[str, Any] = field(default_factory=dict)

    @property
    def on_gpus(self) -> bool:
        return self.device.startswith("cuda")

    @property
    def step_ms(self) -> float:
        return float(self.summary["median_step_ms"])

    @property
    def mean_batch(self) -> float:
        """Less than the batch size if an epoch ends with a short batch."""
        return float(self.summary["examples_seen"] / self.summary["steps"])

    @property
    def throughput(self) -> float:
        """Examples a second. The median leaves out the first steps, which compile and warm up."""
        return 1e3 * self.mean_batch / self.step_ms


@dataclass(frozen=True)
class Bandwidth:
    """A row of bench_allreduce."""

    ranks: int
    algorithm: str
    bytes: int
    time_us: float
    busbw_gb_s: float


@dataclass
class Sweep:
    setup: Setup
    #: The job's resolved options, from the trial's config.toml.
    config: dict[str, str] = field(default_factory=dict)
    runs: list[Run] = field(default_factory=list)
    bandwidths: list[Bandwidth] = field(default_factory=list)
    profiles: list[Profile] = field(default_factory=list)
    #: What the report lacks, and why.
    gaps: list[str] = field(default_factory=list)

    def batch_size(self, ranks: int) -> int:
        return int(self.config["batch-size"]) * (ranks if self.setup.mode == "weak" else 1)

    def share(self, ranks: int) -> int:
        """The examples of the rank that has most."""
        return -(-self.batch_size(ranks) // ranks)

    @staticmethod
    def from_json(data: dict[str, Any]) -> Sweep:
        def with_lists(record: dict[str, Any], kind: type, *names: str) -> dict[str, Any]:
            return {**record, **{name: [kind(**item) for item in record[name]] for name in names}}

        return Sweep(
            setup=Setup(**data["setup"]),
            config=data["config"],
            runs=[Run(**with_lists(run, Seat, "seats")) for run in data["runs"]],
            bandwidths=[Bandwidth(**row) for row in data["bandwidths"]],
            profiles=[
                Profile(**with_lists(p, Sum, "buckets", "small_sums")) for p in data["profiles"]
            ],
            gaps=data["gaps"],
        )
