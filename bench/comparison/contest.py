"""Finds the strongest rivals in a short screening, and then runs them in turn with Lockstep."""

import sys
from collections.abc import Sequence

from .contestant import Contestant, Sample
from .launch import Failed
from .measures import MEASURES, Measure
from .results import Comparison, Outcome, Pair, Results
from .workloads import Job, Length

SCREENING_SECONDS = 1


def tell(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def attempt(contestant: Contestant, job: Job, length: Length) -> Outcome:
    try:
        return contestant.absence() or contestant.run(job, length)
    except Failed as failure:
        tell("\n".join([f"{contestant.name} failed: {failure}", *failure.details]))
        return str(failure)


def describe(measure: Measure, outcome: Outcome) -> str:
    return outcome if isinstance(outcome, str) else f"{measure.figure(outcome):.2f} {measure.unit}"


def screen(
    results: Results, measure: Measure, job: Job, rivals: Sequence[Contestant], *, anew: bool
) -> dict[str, Outcome]:
    """Runs each rival once and briefly, unless `results` has its figures already."""
    known = results.screening.setdefault(job, {})
    length = Length(SCREENING_SECONDS, job.workload.fewest_steps // 2, job.workload.warm_up)
    outcomes = {}
    for rival in rivals:
        # That a peer is absent is not kept as its outcome: it may be there next time.
        absence = rival.absence()
        if not absence and (anew or not isinstance(known.get(rival.name), Sample)):
            known[rival.name] = attempt(rival, job, length)
            results.save()
        outcomes[rival.name] = absence or known[rival.name]
        tell(f"{job.model}, screening {rival.name}: {describe(measure, outcomes[rival.name])}")
    return outcomes


def choose_rivals(
    results: Results,
    comparison: Comparison,
    rivals: Sequence[Contestant],
    count: int,
    percent: float,
) -> list[Contestant]:
    """The `count` fastest, and any within `percent` of the first. One that cannot run fails."""
    if len(rivals) == 1:
        return list(rivals)
    measure = MEASURES[comparison.measure]
    outcomes = screen(results, measure, comparison.job, rivals, anew=False)
    comparison.failures |= {name: why for name, why in outcomes.items() if isinstance(why, str)}
    figures = {name: measure.figure(s) for name, s in outcomes.items() if isinstance(s, Sample)}
    able = [rival for rival in rivals if rival.name in figures]
    able.sort(key=lambda rival: figures[rival.name])
    close = sum(each <= (1 + percent / 100) * min(figures.values()) for each in figures.values())
    return able[: max(count, close)]


def run_rounds(
    results: Results,
    comparison: Comparison,
    ours: Contestant,
    rivals: Sequence[Contestant],
    seconds: float,
) -> None:
    """A rival that fails drops out. Lockstep's failure ends the comparison."""
    measure, job = MEASURES[comparison.measure], comparison.job
    length = measure.length(job, seconds)
    comparison.pairs = {rival.name: [] for rival in rivals}
    results.add(comparison)
    results.save()
    for number in range(1, comparison.rounds + 1):
        order = [ours, *(rival for rival in rivals if rival.name not in comparison.failures)]
        if len(order) == 1 or ours.name in comparison.failures:
            return
        # Every other round runs backwards, so that a steady drift favours nobody.
        if number % 2 == 0:
            order.reverse()
        outcomes = {contestant.name: attempt(contestant, job, length) for contestant in order}
        own = outcomes[ours.name]
        for name, outcome in outcomes.items():
            if isinstance(outcome, str):
                comparison.failures[name] = outcome
            elif name != ours.name and isinstance(own, Sample):
                comparison.pairs[name].append(Pair(own, outcome))
        results.save()
        times = ", ".join(f"{name} {describe(measure, each)}" for name, each in outcomes.items())
        tell(f"{job.model}, {measure.name}, round {number} of {comparison.rounds}: {times}")
