"""Holds the forecast against runs on namespace hosts whose links are shaped to known rates.

The forecast gets the rate, and what is measured without any shaping: a traced run on one host, and
the latency and a core's speed on messages between two hosts. A machine's speed drifts, so each
shaped run is paired with a traced run just before it.
"""

from __future__ import annotations

import argparse
import os
from dataclasses import asdict, dataclass, replace
from itertools import product
from pathlib import Path
from statistics import median

from . import options as command_line
from . import units
from .campaign import time_sums
from .findings import Table, aligned
from .forecast import predict_split, trace_settings
from .job import Job, Refusal
from .launchers import Netns
from .main import BAD_INPUT, FAILED, guarded
from .network import SEGMENT, Cluster, Network
from .outputs import as_csv, write
from .plans import Habits
from .results import Run
from .runner import Runner, claim
from .seats import find_crowding
from .traces import Profile

TOLERANCE = 0.15
LARGE = 8 << 20
#: At these rates its gradient takes half, all and twice the time of backward, so overlap matters.
JOB, RATES = "--model gpt-nano --data synthetic --batch-size 12", "1gbit,500mbit,250mbit"


class RunFailed(OSError):
    def __init__(self, run: Run) -> None:
        super().__init__(f"{run.name} failed: {run.failure}")


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bench/check-forecast",
        usage="%(prog)s [--rates RATE,RATE,...] [more] [-- OPTIONS]",
        description=__doc__,
        epilog="It needs root. OPTIONS are train_app's, and their batch size is each host's "
        f"[{JOB}]. It exits with 1 if a median error is above {100 * TOLERANCE:.0f} percent.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--rates", type=units.rates, default=RATES, metavar="RATE,...", help=f"[{RATES}]")
    add("--hosts", type=units.counts, default="2", metavar="N,N,...", help="of one rank each [2]")
    add("--repeats", type=units.count, default=5, metavar="N", help="pairs for each rate [5]")
    add("--steps", type=units.count, default=12, metavar="N", help="of each run [12]")
    add("--out", type=Path, metavar="DIR", help="for pairs.csv and the runs [a new one in runs/]")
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


@dataclass(frozen=True)
class Pair:
    hosts: int
    rate: float
    traced_ms: float
    #: What the gradient's bytes alone take.
    on_link_ms: float
    forecast_ms: float
    real_ms: float
    #: Why the hosts did not have a core each, if so.
    crowding: str

    @property
    def error(self) -> float:
        return self.forecast_ms / self.real_ms - 1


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

    def pair(self, name: str, hosts: int, network: Network) -> Pair:
        profile = self.trace(name, hosts)
        habits = Habits.of(self.config, spare_core=False)
        split = predict_split(profile, habits, Cluster(hosts, 1, habits.collective), network)
        settings: dict[str, object] = {"batch-size": self.examples * hosts, "steps": self.steps}
        shaped = replace(self.runner, launcher=Netns(rate=network.bandwidth))
        run = shaped.train(Run("repeat", hosts, name), settings)
        if run.failure:
            raise RunFailed(run)
        sent = 2 * (1 - 1 / hosts) * sum(bucket.bytes for bucket in profile.buckets)
        return Pair(
            hosts=hosts,
            rate=network.bandwidth,
            traced_ms=profile.step_ms,
            on_link_ms=network.link_ms(sent / 2 if habits.packed else sent),
            forecast_ms=sum(split.values()),
            real_ms=run.step_ms,
            crowding=find_crowding(run.seats, 1, on_gpus=False),
        )


def judge(pairs: list[Pair]) -> tuple[str, bool]:
    """A table of the medians with a verdict, and whether that is good."""
    rows: dict[tuple[int, float], list[Pair]] = {}
    for pair in pairs:
        rows.setdefault((pair.hosts, pair.rate), []).append(pair)
    table: Table = [
        ["hosts", "link", "traced ms", "on link ms", "forecast ms", "real ms", "error", "range"]
    ]
    worst = 0.0
    for (hosts, rate), row in rows.items():
        errors = [pair.error for pair in row]
        columns = zip(*((p.traced_ms, p.on_link_ms, p.forecast_ms, p.real_ms) for p in row))
        times = [units.figure(median(column)) for column in columns]
        spread = f"{min(errors):+.0%} to {max(errors):+.0%}"
        table.append([str(hosts), units.show_rate(rate), *times, f"{median(errors):+.1%}", spread])
        worst = max(worst, abs(median(errors)))
    lines = [aligned(table), f"The largest error is {worst:.1%}, and {TOLERANCE:.0%} is allowed."]
    if crowded := [pair.hosts for pair in pairs if pair.crowding]:
        lines.append(f"From {min(crowded)} hosts on they shared cores, which no forecast knows of.")
    return "\n".join(lines), worst <= TOLERANCE


def run_check(words: list[str]) -> int:
    options, job_words = command_line.parse(make_parser(), words)
    job = Job.parse(command_line.find_trainer(options), job_words or JOB.split())
    if job.threads > 1:
        raise Refusal("the check gives each host one core.\nLeave --threads out.")
    allreduce = command_line.find_allreduce(options, job.program)
    out = command_line.out_folder(options, "forecast-check")
    runner = Runner(job, Netns(), threads=1, timeout_ms=units.duration("15m"), folder=claim(out))
    trial = runner.train(Run("trial", 1, "trial"), {"steps": 1})
    if trial.exit_code == BAD_INPUT:
        raise Refusal(f"the job was refused, with {trial.failure}")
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

    pairs: list[Pair] = []
    # The rates take turns, so that a busy moment spoils one pair of each and not all of one.
    for _, hosts, rate in product(range(options.repeats), options.hosts, options.rates):
        pair = check.pair(f"pair-{len(pairs) + 1}", hosts, replace(unshaped, bandwidth=rate))
        pairs.append(pair)
        write(out / "pairs.csv", as_csv([asdict(each) for each in pairs]))
        print(
            f"{units.plural(hosts, 'host')} at {units.show_rate(rate)}: forecast "
            f"{units.figure(pair.forecast_ms)} ms, real {units.figure(pair.real_ms)} ms",
            flush=True,
        )
    verdict, good = judge(pairs)
    write(out / "verdict.txt", verdict + "\n")
    print(f"\n{verdict}\nThe figures are in {out}")
    return 0 if good else FAILED


def main(words: list[str]) -> int:
    return guarded("check-forecast", lambda: run_check(words))
