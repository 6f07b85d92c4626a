"""What the peers' programs share: their options, how they time steps, and what they print.

Horovod comes with Python 3.9, so this file and what else it imports use nothing newer.
"""

import argparse
import json
import resource
import statistics
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

Step = Callable[[], None]
Clock = Callable[[Step, int], list[float]]


class Training(NamedTuple):
    """One rank's part in a peer's job."""

    step: Step
    rank: int
    # Takes each rank's number, and gives all of them the same one.
    agree: Callable[[int], int]
    parameters: int
    versions: dict[str, str]


def make_parser(peer: str, models: Iterable[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=f"Times a training step of {peer}.")
    add = parser.add_argument
    add("model", choices=list(models))
    add("--batch-per-rank", type=int, required=True)
    add("--optimizer", choices=("sgd", "adamw"), required=True)
    add("--threads", type=int, default=1, help="of each rank (default: 1)")
    add("--warm-up", type=int, default=4, help="steps that are not timed (default: 4)")
    add("--steps", type=int, default=4, help="the fewest timed steps (default: 4)")
    add("--seconds", type=float, default=5, help="how long to time steps for (default: 5)")
    return parser


def time_on_cpu(step: Step, count: int) -> list[float]:
    seconds = []
    for _ in range(count):
        start = time.perf_counter()
        step()
        seconds.append(time.perf_counter() - start)
    return seconds


def time_steps(training: Training, options: argparse.Namespace, clock: Clock = time_on_cpu) -> None:
    """Prints `step 1` when that has ended, and at last a line of JSON."""
    warm_up = clock(training.step, 1)
    if training.rank == 0:
        print("step 1", flush=True)
    warm_up += clock(training.step, max(0, options.warm_up - 1))
    count = training.agree(max(options.steps, int(options.seconds / min(warm_up))))
    timed = clock(training.step, count)
    if training.rank == 0:
        report = {
            "median_step_ms": statistics.median(timed or warm_up) * 1e3,
            "peak_rss_mib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
            "parameters": training.parameters,
            "versions": training.versions,
        }
        print(json.dumps(report), flush=True)
