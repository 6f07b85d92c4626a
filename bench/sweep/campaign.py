"""The runs of a sweep, in their order. What matters most comes first, in case it is cut short."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from . import forecast
from .points import failure_of, points_of, repeats_of
from .results import Bandwidth, Run, Sweep
from .runner import Runner
from .seats import by_machine
from .traces import Profile, middle_of
from .units import figure, plural

TRIAL_STEPS = 3
FEWEST_STEPS = 10
MOST_TRACED_STEPS = 40
SIZES = [1 << power for power in range(10, 25, 2)]
#: On a link of known rate, sizes that take longer are left out.
LONGEST_SUM_SECONDS = 0.15


def time_sums(runner: Runner, run: Run, program: Path, options: list[str]) -> list[Bandwidth]:
    runner.launch(run, [str(program), *options, "--json"])
    if run.failure:
        return []
    rows = map(json.loads, re.findall(r'\{"bytes".*?\}', runner.read_log(run, "out")))
    return [
        Bandwidth(run.ranks, row["algorithm"], row["bytes"], row["time_us"], row["busbw_gb_s"])
        for row in rows
    ]


@dataclass
class Campaign:
    sweep: Sweep
    runner: Runner
    #: Called after each run.
    save: Callable[[], None]
    #: Of a point's run, as the trial suggests it.
    step_ms: float = 0

    def record(self, run: Run, outcome: str = "done") -> None:
        self.sweep.runs.append(run)
        self.save()
        print(f"{run.name:<22} {f'failed: {run.failure}' if run.failure else outcome}", flush=True)

    def steps_in(self, ms: float) -> int:
        return max(FEWEST_STEPS, round(ms / self.step_ms))

    def try_out(self) -> bool:
        """Lets the program resolve the job's options, on the fewest ranks on which it runs."""
        for ranks in self.sweep.setup.ranks:
            run = self.runner.train(Run("trial", ranks, f"trial-{ranks}"), {"steps": TRIAL_STEPS})
            if not run.failure:
                self.sweep.config = self.runner.config(run)
                self.step_ms = run.step_ms * self.sweep.batch_size(ranks) / run.batch_size
                self.record(run, f"a batch of {run.batch_size}, device {run.device}")
                return True
            self.record(run)
        return False

    def measure(self, run_ms: float) -> None:
        """The rank counts take turns, and each round starts with another, since speeds drift."""
        length = {} if self.runner.job.has_length else {"steps": self.steps_in(run_ms)}
        counts = self.sweep.setup.ranks
        for repeat in range(self.sweep.setup.repeats):
            first = repeat % len(counts)
            for ranks in counts[first:] + counts[:first]:
                if failure_of(self.sweep, ranks):
                    continue
                run = Run("repeat", ranks, f"ranks-{ranks}-repeat-{repeat + 1}")
                self.runner.train(run, {"batch-size": self.sweep.batch_size(ranks), **length})
                self.record(run, "" if run.failure else f"{figure(run.throughput)} examples/s")

    def counted_runs(self) -> list[Run]:
        """One of each point that counts."""
        return [repeats_of(self.sweep, p.ranks)[0] for p in points_of(self.sweep) if p.counts]

    def measure_bandwidth(self, program: Path) -> None:
        rate = self.sweep.setup.rate
        sizes = [size for size in SIZES if not rate or 8 * size / rate < LONGEST_SUM_SECONDS]
        algorithms = dict.fromkeys([self.sweep.config.get("collective", "auto"), "mpi"])
        options = ["--bytes", ",".join(map(str, sizes)), "--algorithms", ",".join(algorithms)]
        models = [run for run in self.counted_runs() if run.ranks > 1]
        if not models:
            self.sweep.gaps.append("No bus bandwidth: no point of several ranks counts.")
        for model in models:
            run = Run("allreduce", model.ranks, f"allreduce-{model.ranks}")
            more = ["--rounds", "3", "--device", "cuda" if model.on_gpus else "cpu"]
            self.sweep.bandwidths += time_sums(self.runner, run, program, options + more)
            if run.failure:
                self.sweep.gaps.append(f"No bus bandwidth on {run.ranks} ranks: {run.failure}")
            self.record(run)

    def trace(self, run_ms: float) -> None:
        """Each share of the batch that the forecast needs, on one host, so that no link shows."""
        machines = [len(seats) for run in self.counted_runs() for seats in by_machine(run.seats)]
        if not machines or any(run.on_gpus for run in self.sweep.runs):
            cause = "the trace of a GPU shows no buckets" if machines else "no point counts"
            self.sweep.gaps.append(f"No forecast: {cause}.")
            return
        ranks = max(machines)
        runner = replace(self.runner, launcher=replace(self.runner.launcher, ranks_per_host=ranks))
        steps = min(self.steps_in(run_ms), MOST_TRACED_STEPS)
        settings = {**forecast.trace_settings(self.sweep.config), "steps": steps}
        shares: dict[int, list[Profile]] = {self.sweep.share(n): [] for n in forecast.RANKS}
        for repeat in range(self.sweep.setup.repeats):
            for share in [share for share in shares if len(shares[share]) == repeat]:
                run = Run("trace", ranks, f"trace-{share}-repeat-{repeat + 1}")
                if profile := runner.trace(run, share, settings):
                    shares[share].append(profile)
                    # One run in a slow or fast moment would move the whole forecast.
                    self.sweep.profiles = [middle_of(each) for each in shares.values() if each]
                else:
                    lack = "Fewer traced runs" if repeat else "No forecast"
                    examples = plural(share, "example")
                    self.sweep.gaps.append(f"{lack} for {examples} a rank: {run.failure}")
                self.record(run)
