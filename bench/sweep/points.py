"""A sweep's figures by rank count, and what they say."""

from __future__ import annotations

from dataclasses import dataclass, field
from statistics import median

from .results import PARTS, Run, Sweep
from .seats import find_crowding, other_load
from .units import figure, plural

MEASURED, CROWDED, DISTURBED = "measured", "oversubscribed", "disturbed"
FAILED, NOT_RUN = "failed", "not run"
FEWEST_STEPS = 5
WIDE_SPREAD = 0.2
REMEDIES = {
    "input": "The loader is behind: give a rank more cores, or faster storage.",
    "compute": "Ranks slow one another, or a share is too small for a rank's fixed costs.",
    "communication": (
        "A larger batch or a faster link helps. Between hosts so does --compress bf16, and for a "
        "model with batch norm --batch-norm local."
    ),
    "waiting": "The ranks are uneven: look for other load on their cores, or try --balance.",
}
#: The ranks of one host have no link between them.
REMEDIES_ON_ONE_HOST = {
    **REMEDIES,
    "communication": (
        "A larger batch helps, as do fewer ranks with more --threads, and for a model with batch "
        "norm --batch-norm local."
    ),
}


@dataclass
class Point:
    """Figures are medians over the repeats."""

    ranks: int
    status: str
    hosts: int | None = None
    batch_size: int | None = None
    repeats: int = 0
    step_ms: float | None = None
    examples_per_second: float | None = None
    slowest: float | None = None
    fastest: float | None = None
    #: Only a point that counts as scaling has these three.
    speedup: float | None = None
    efficiency: float | None = None
    baseline_ranks: int | None = None
    #: Of the middle repeat's mean step, so that the parts add up.
    split_ms: dict[str, float] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)

    @property
    def counts(self) -> bool:
        return self.status == MEASURED


def repeats_of(sweep: Sweep, ranks: int) -> list[Run]:
    runs = (run for run in sweep.runs if run.ranks == ranks and run.purpose == "repeat")
    return [run for run in runs if not run.failure]


def failure_of(sweep: Sweep, ranks: int) -> Run | None:
    runs = (run for run in sweep.runs if run.ranks == ranks and run.purpose in ("trial", "repeat"))
    return next((run for run in runs if run.failure), None)


def find_doubts(runs: list[Run], cores_per_rank: int) -> list[str]:
    """What makes a point's figures less certain, though they count."""
    doubts = []
    if any(len(seat.cores) != cores_per_rank for run in runs for seat in run.seats):
        doubts.append(f"the launcher did not bind each rank to {plural(cores_per_rank, 'core')}")
    if (steps := runs[0].summary["steps"]) < FEWEST_STEPS:
        doubts.append(f"only {plural(steps, 'step')}, so the first one's warm-up shows")
    if runs[0].mean_batch < 0.9 * runs[0].batch_size:
        doubts.append(f"the data fills only {figure(runs[0].mean_batch)} examples of a mean batch")
    if runs[0].on_gpus and runs[0].ranks > 1:
        doubts.append("on GPUs, compute includes communication and waiting")
    rates = [run.throughput for run in runs]
    if (spread := (max(rates) - min(rates)) / median(rates)) > WIDE_SPREAD:
        doubts.append(f"the repeats differ by {spread:.0%}")
    return doubts


def summarize(sweep: Sweep, ranks: int) -> Point:
    runs = sorted(repeats_of(sweep, ranks), key=lambda run: run.throughput)
    failed = failure_of(sweep, ranks)
    remarks = [f"{failed.name} failed: {failed.failure}"] if failed else []
    if not runs:
        return Point(ranks, FAILED if failed else NOT_RUN, remarks=remarks)
    cores = sweep.setup.cores_per_rank
    crowding = max(find_crowding(run.seats, cores, run.on_gpus) for run in runs)
    loads = [other_load(run.seats, cores) for run in runs]
    quiet = [run for run, load in zip(runs, loads) if 100 * load <= sweep.setup.most_load]
    if crowding:
        status, notes = CROWDED, [f"not counted: {crowding}"]
    elif not quiet:
        status = DISTURBED
        notes = [f"not counted: other programs took {min(loads):.0%} or more of a rank's cores"]
    else:
        status, notes = MEASURED, find_doubts(quiet, cores)
        if dropped := len(runs) - len(quiet):
            notes.append(f"{plural(dropped, 'repeat')} left out, which other programs disturbed")
        runs = quiet
    middle = runs[len(runs) // 2]
    split = middle.summary.get("step_split_ms") or {}
    return Point(
        ranks=ranks,
        status=status,
        hosts=len({seat.host for seat in middle.seats}),
        batch_size=middle.batch_size,
        repeats=len(runs),
        step_ms=median(run.step_ms for run in runs),
        examples_per_second=median(run.throughput for run in runs),
        slowest=runs[0].throughput,
        fastest=runs[-1].throughput,
        split_ms={part: split[part] for part in PARTS if split.get(part) is not None},
        remarks=notes + remarks,
    )


def baseline_of(points: list[Point]) -> Point | None:
    return next((point for point in points if point.counts), None)


def ideal(baseline: Point, ranks: float) -> float:
    """The throughput if each rank were as fast as those of the baseline."""
    return (baseline.examples_per_second or 0) * ranks / baseline.ranks


def points_of(sweep: Sweep) -> list[Point]:
    points = [summarize(sweep, ranks) for ranks in sweep.setup.ranks]
    baseline = baseline_of(points)
    for point in points:
        if baseline and point.counts and point.examples_per_second:
            point.speedup = point.examples_per_second / ideal(baseline, baseline.ranks)
            point.efficiency = point.examples_per_second / ideal(baseline, point.ranks)
            point.baseline_ranks = baseline.ranks
    return points


def conclude(mode: str, points: list[Point]) -> str:
    """How the job scales to the most ranks that count, and which part of the step is to blame."""
    counted = [point for point in points if point.counts]
    if len(counted) < 2:
        busy = any(point.status == DISTURBED for point in points)
        advice = " Run it again on cores that nothing else uses." if busy else ""
        return f"Fewer than two points count, so this sweep shows no scaling.{advice}"
    first, last = counted[0], counted[-1]
    verdict = (
        f"{last.ranks} ranks train {last.speedup:.2f} times as fast as the baseline of "
        f"{plural(first.ranks, 'rank')}: {last.efficiency:.0%} efficiency."
    )
    explained = len(first.split_ms) == len(last.split_ms) == len(PARTS)
    if not explained or (last.efficiency or 0) >= 0.95:
        return verdict
    shrinks = 1 if mode == "weak" else first.ranks / last.ranks
    losses = {part: last.split_ms[part] - shrinks * first.split_ms[part] for part in PARTS}
    worst = max(PARTS, key=losses.__getitem__)
    if losses[worst] <= 0:
        return verdict
    remedies = REMEDIES_ON_ONE_HOST if last.hosts == 1 else REMEDIES
    return (
        f"{verdict} The largest loss is in {worst}, {figure(losses[worst])} ms of a mean step of "
        f"{figure(sum(last.split_ms.values()))} ms. {remedies[worst]}"
    )
