"""Boils a traced run down to one typical step, which is what the forecast replays."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, median
from typing import Any

Event = dict[str, Any]
#: Batch norm sums two f64 for each channel.
NORM_BYTES_A_CHANNEL = 16


@dataclass(frozen=True)
class Sum:
    bytes: int
    at: float


@dataclass(frozen=True)
class Profile:
    """A name that ends in `at` counts from when the last rank began the step."""

    ranks: int
    #: A rank's share of the batch.
    examples: int
    forward_at: float
    #: With micro-batches, of the last one.
    backward_at: float
    backward_ends_at: float
    #: All sums have ended, and the optimizer begins.
    update_at: float
    update_ms: float
    step_ms: float
    buckets: list[Sum]
    #: Those that computation waits for, such as synchronized batch norm's.
    small_sums: list[Sum]
    #: The model's, which are about as many as backward has kernels.
    tensors: int


def middle_of(profiles: list[Profile]) -> Profile:
    return sorted(profiles, key=lambda profile: profile.step_ms)[(len(profiles) - 1) // 2]


class Step:
    """One step's events. A collective waits for the last rank, so that is the one that counts."""

    def __init__(self, events: list[Event]) -> None:
        self.events = sorted(events, key=lambda event: event["ts"])
        # From the first rank's start, steps would overlap, and add up to more than the run.
        self.start = max((float(event["ts"]) for event in self.named("step")), default=0.0)

    def named(self, name: str) -> list[Event]:
        return [event for event in self.events if event["name"] == name]

    def since_start(self, us: float) -> float:
        return (us - self.start) / 1e3

    def begin(self, name: str) -> float:
        return self.since_start(self.named(name)[-1]["ts"])

    def end(self, name: str) -> float:
        return self.since_start(max(event["ts"] + event["dur"] for event in self.named(name)))

    def begins(self, name: str) -> list[float]:
        """Of events that each rank has in the same order."""
        by_rank = defaultdict(list)
        for event in self.named(name):
            by_rank[event["pid"]].append(self.since_start(event["ts"]))
        return [max(times) for times in zip(*by_rank.values())]


def steady_steps(events: list[Event], ranks: int) -> list[Step]:
    by_number = defaultdict(list)
    for event in events:
        if event["ph"] == "X":
            by_number[event["args"]["step"]].append(event)
    steps = [Step(by_number[number]) for number in sorted(by_number)]
    whole = [step for step in steps if len(step.named("step")) == ranks and step.named("bucket")]
    if not whole:
        raise ValueError("it shows no step with buckets.")
    return whole[len(whole) // 4 :]


def make_profile(
    events: list[Event], ranks: int, examples: int, shapes: dict[str, list[int]]
) -> Profile:
    steps = steady_steps(events, ranks)

    def typical(moment: Callable[[Step], float]) -> float:
        return median(map(moment, steps))

    def typical_begins(name: str) -> list[float]:
        return [median(times) for times in zip(*(step.begins(name) for step in steps))]

    sizes = {event["args"]["bucket"]: event["args"]["bytes"] for event in steps[0].named("bucket")}
    channels = [shape[0] for name, shape in shapes.items() if name.endswith("running_mean")]
    small = round(NORM_BYTES_A_CHANNEL * mean(channels or [1]))
    return Profile(
        ranks=ranks,
        examples=examples,
        forward_at=typical(lambda step: step.end("input")),
        backward_at=typical(lambda step: step.begin("backward")),
        backward_ends_at=typical(lambda step: step.end("backward")),
        update_at=typical(lambda step: step.begin("optimizer")),
        update_ms=typical(lambda step: step.end("optimizer") - step.begin("optimizer")),
        step_ms=typical(lambda step: step.end("step")),
        buckets=[Sum(sizes[number], at) for number, at in enumerate(typical_begins("bucket"))],
        small_sums=[Sum(small, at) for at in typical_begins("sum")],
        tensors=len(shapes),
    )


def read_shapes(weights: Path) -> dict[str, list[int]]:
    with weights.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    return {name: entry["shape"] for name, entry in header.items() if name != "__metadata__"}


def read_profile(folder: Path, ranks: int, examples: int) -> Profile:
    events = json.loads((folder / "trace.json").read_bytes())["traceEvents"]
    return make_profile(events, ranks, examples, read_shapes(folder / "model.safetensors"))
