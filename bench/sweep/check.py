"""Holds the forecast against runs on namespace hosts whose links are shaped to known rates.

The forecast gets the rate, and what is measured without any shaping: a traced run on one host, and
the latency and a core's speed on messages between two hosts. A machine's speed drifts, so each
shaped run is paired with a traced run just before it.
"""

from __future__ import annotations

import argparse
import os
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from . import options as command_line
from . import units
from .campaign import time_sums
from .findings import aligned
from .forecast import Habits, predict_split, trace_settings
from .job import Job
from .launchers import Netns
from .main import FAILED, guarded
from .network import SEGMENT, Cluster, Network
from .results import Run
from .runner import Runner, claim
from .traces import Profile

TOLERANCE = 0.15
LARGE = 8 << 20


class RunFailed(OSError):
    def __init__(self, run: Run) -> None:
        super().__init__(f"{run.name} failed: {run.failure}")


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bench/check-forecast",
        usage="%(prog)s --rates RATE,RATE,... [more] -- OPTIONS",
        description=__doc__,
        epilog="It needs root. OPTIONS are train_app's, and their batch size is each host's. "
        f"It exits with 1 if a median error is above {100 * TOLERANCE:.0f} percent.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--rates", required=True, type=lambda text: list(map(units.rate, text.split(","))))
    add("--hosts", type=units.counts, default="2", metavar="N,N,...", help="of one rank each [2]")
    add("--repeats", type=units.count, default=3, metavar="N", help="pairs for each rate [3]")
    add("--steps", type=units.count, default=12, metavar="N", help="of each run [12]")
    add("--out", type=Path, metavar="DIR", help="for the runs [a new one under runs/]")
    add("--program", metavar="FILE", help="[build/train_app]")
    add("--allreduce", metavar="FILE", help="[beside the program, or in build/]")
    return parser


def measure_network(runner: Runner, allreduce: Path) -> Network:
    """Between namespaces a message is all work for the cores, so a small one's time is its cost."""
    run = Run("allreduce", 2, "allreduce")
    rows = time_sums(runner, run, allreduce, ["--bytes", f"8,{LARGE}", "--algorithms", "auto"])
    if run.failure:
        raise RunFailed(run)
    small, large = (row.time_us / 1e3 for row in rows)
    message_ms = min(small, large * SEGMENT / LARGE / 2)
    on_bytes = large - message_ms * LARGE / SEGMENT
    return Network(small, float("inf"), message_ms, 8e3 * LARGE / on_bytes)


@dataclass
class Check:
    runner: Runner
    config: dict[str, str]
    steps: int

    @property
    def examples(self) -> int:
        return int(self.config["batch-size"])

    def trace(self, name: str, hosts: int) -> Profile:
        ranks = min(hosts, len(os.sched_getaffinity(0)))
        run = Run("trace", ranks, f"{name}-trace")
        one_host = replace(self.runner, launcher=Netns(ranks_per_host=ranks))
        profile = one_host.trace(
            run, self.examples, {**trace_settings(self.config), "steps": self.steps}
        )
        if not profile:
            raise RunFailed(run)
        return profile

    def pair(self, name: str, hosts: int, network: Network) -> tuple[float, float, float, float]:
        """The traced step, the gradient's time on the link, the forecast step and the real one."""
        profile = self.trace(name, hosts)
        habits = Habits.of(self.config, spare_core=False)
        split = predict_split(profile, habits, Cluster(hosts, 1, habits.collective), network)
        settings: dict[str, object] = {"batch-size": self.examples * hosts, "steps": self.steps}
        shaped = replace(self.runner, launcher=Netns(rate=network.bandwidth))
        run = shaped.train(Run("repeat", hosts, name), settings)
        if run.failure:
            raise RunFailed(run)
        sent = 2 * (1 - 1 / hosts) * sum(bucket.bytes for bucket in profile.buckets)
        on_link = network.link_ms(sent / 2 if habits.packed else sent)
        return profile.step_ms, on_link, sum(split.values()), run.step_ms


def run_check(words: list[str]) -> int:
    options, job_words = command_line.parse(make_parser(), words)
    job = Job.parse(command_line.find_trainer(options), job_words)
    allreduce = command_line.find_allreduce(options, job.program)
    folder = claim(command_line.out_folder(options, "forecast-check"))
    runner = Runner(job, Netns(), threads=1, timeout_ms=units.duration("15m"), folder=folder)
    trial = runner.train(Run("trial", 1, "trial"), {"steps": 1})
    if trial.failure:
        raise RunFailed(trial)
    check = Check(runner, runner.config(trial), options.steps)
    unshaped = measure_network(runner, allreduce)
    print(
        f"unshaped: latency {units.show_ms(unshaped.latency_ms)}, "
        f"message cost {units.show_ms(unshaped.message_ms)}, "
        f"core rate {units.show_rate(unshaped.core_rate)}",
        flush=True,
    )

    table = [
        ["hosts", "link", "traced ms", "on link ms", "forecast ms", "real ms", "error", "range"]
    ]
    worst = 0.0
    for hosts in options.hosts:
        for rate in options.rates:
            name, network = f"row-{len(table)}", replace(unshaped, bandwidth=rate)
            pairs = [check.pair(f"{name}-{n + 1}", hosts, network) for n in range(options.repeats)]
            errors = [forecast / real - 1 for _, _, forecast, real in pairs]
            times = [units.figure(median(column)) for column in zip(*pairs)]
            spread = f"{min(errors):+.0%} to {max(errors):+.0%}"
            table.append(
                [str(hosts), units.show_rate(rate), *times, f"{median(errors):+.1%}", spread]
            )
            worst = max(worst, abs(median(errors)))
    print(aligned(table))
    print(f"The largest error is {worst:.1%}, and {TOLERANCE:.0%} is allowed.")
    return FAILED if worst > TOLERANCE else 0


def main(words: list[str]) -> int:
    return guarded("check-forecast", lambda: run_check(words))
