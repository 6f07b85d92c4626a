"""The figures so far, in a JSON file that is saved after every run and that later calls extend."""

import json
import os
import platform
import re
import subprocess
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from .contestant import Sample
from .measures import MEASURES
from .workloads import Job

FORMAT_VERSION = 1
# A sample, or why there is none.
Outcome = Sample | str


class Pair(NamedTuple):
    ours: Sample
    theirs: Sample


@dataclass
class Comparison:
    """One measure of one job."""

    measure: str
    job: Job
    # Of train_app and what it runs with.
    versions: dict[str, str]
    rounds: int
    date: str = field(default_factory=lambda: time.strftime("%Y-%m-%dT%H:%M:%S%z"))
    # By rival, a pair from each round.
    pairs: dict[str, list[Pair]] = field(default_factory=dict)
    # By contestant.
    failures: dict[str, str] = field(default_factory=dict)

    def ratios(self, rival: str) -> list[float]:
        figure = MEASURES[self.measure].figure
        return [figure(theirs) / figure(ours) for ours, theirs in self.pairs[rival]]

    def rivals(self) -> list[str]:
        """Those that ran all rounds, from the strongest to the weakest."""
        complete = [rival for rival, pairs in self.pairs.items() if len(pairs) == self.rounds]
        return sorted(complete, key=lambda rival: median(self.ratios(rival)))

    def is_complete(self) -> bool:
        return 0 < len(self.rivals()) == len(self.pairs)


def first_line_of(*command: str | Path) -> str:
    try:
        output = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    except OSError:
        return "unknown"
    return output.partition("\n")[0] or "unknown"


def describe_hardware() -> dict[str, str]:
    names = re.findall(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text("utf-8"), re.M)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    hardware = {
        "processor": names[0] if names else platform.machine(),
        "cpus": f"{len(os.sched_getaffinity(0))} CPUs",
        "memory": f"{memory / 2**30:.0f} GiB",
        "gpu": first_line_of("nvidia-smi", "--query-gpu=name", "--format=csv,noheader"),
    }
    return {part: name for part, name in hardware.items() if name != "unknown"}


def describe_software(train_app: Path) -> dict[str, str]:
    return {
        "train_app": first_line_of(train_app, "--version"),
        "checkout": first_line_of(
            "git", "-C", Path(__file__).parent, "describe", "--always", "--dirty"
        ),
        "mpirun": first_line_of("mpirun", "--version"),
        "system": platform.platform(),
        # Only Lockstep talks through Open MPI, so these may favour it.
        **{name: value for name, value in os.environ.items() if name.startswith("OMPI_MCA_")},
    }


def write_comparison(comparison: Comparison) -> dict[str, Any]:
    pairs = {
        rival: [{"ours": ours._asdict(), "theirs": theirs._asdict()} for ours, theirs in rounds]
        for rival, rounds in comparison.pairs.items()
    }
    return vars(comparison) | {"job": comparison.job._asdict(), "pairs": pairs}


def read_comparison(saved: dict[str, Any]) -> Comparison:
    pairs = {
        rival: [Pair(Sample(**pair["ours"]), Sample(**pair["theirs"])) for pair in rounds]
        for rival, rounds in saved["pairs"].items()
    }
    return replace(Comparison(**saved), job=Job(**saved["job"]), pairs=pairs)


class Results:
    def __init__(self, path: Path) -> None:
        """Raises ValueError if `path` holds something else."""
        self.path = path
        self.hardware = describe_hardware()
        # By job and peer.
        self.screening: dict[Job, dict[str, Outcome]] = {}
        self.comparisons: dict[tuple[str, Job], Comparison] = {}
        if path.exists():
            try:
                self._read(json.loads(path.read_text(encoding="utf-8")))
            except (ValueError, KeyError, TypeError, AttributeError):
                raise ValueError("it holds no results of this bench/compare") from None

    def _read(self, saved: dict[str, Any]) -> None:
        if saved["format_version"] != FORMAT_VERSION:
            raise ValueError
        self.hardware = saved["hardware"]
        for entry in saved["screening"]:
            self.screening[Job(**entry["job"])] = {
                peer: outcome if isinstance(outcome, str) else Sample(**outcome)
                for peer, outcome in entry["peers"].items()
            }
        for comparison in map(read_comparison, saved["comparisons"]):
            self.add(comparison)

    def add(self, comparison: Comparison) -> None:
        """It replaces an earlier one of the same measure and job."""
        self.comparisons[comparison.measure, comparison.job] = comparison

    def save(self) -> None:
        screening = [
            {
                "job": job._asdict(),
                "peers": {p: o if isinstance(o, str) else o._asdict() for p, o in outcomes.items()},
            }
            for job, outcomes in self.screening.items()
        ]
        saved = {
            "format_version": FORMAT_VERSION,
            "hardware": self.hardware,
            "screening": screening,
            "comparisons": [write_comparison(each) for each in self.comparisons.values()],
        }
        self.path.parent.mkdir(parents=True, exist_ok=True)
        partial = self.path.with_name(self.path.name + ".partial")
        partial.write_text(json.dumps(saved, indent=1) + "\n", encoding="utf-8")
        partial.replace(self.path)
