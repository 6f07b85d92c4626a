"""Results as Markdown."""

from collections.abc import Iterator, Sequence
from statistics import median
from typing import NamedTuple

from .contestant import Sample
from .measures import MEASURES
from .peers import VARIANTS
from .results import Comparison, Results
from .workloads import Job

Row = dict[str, str]


class Summary(NamedTuple):
    """The medians of the rounds against one rival."""

    measure: str
    model: str
    precision: str
    rival: str
    ours: float
    theirs: float
    ratio: float
    lowest_ratio: float
    highest_ratio: float
    our_mib: float
    their_mib: float
    least_overlap: float


def summarize(comparison: Comparison) -> Iterator[Summary]:
    figure = MEASURES[comparison.measure].figure
    for rival in comparison.rivals():
        ours, theirs = zip(*comparison.pairs[rival], strict=True)
        ratios = comparison.ratios(rival)
        yield Summary(
            comparison.measure,
            comparison.job.model,
            comparison.job.precision,
            rival,
            ours=median(map(figure, ours)),
            theirs=median(map(figure, theirs)),
            ratio=median(ratios),
            lowest_ratio=min(ratios),
            highest_ratio=max(ratios),
            our_mib=median(sample.peak_mib for sample in ours),
            their_mib=median(sample.peak_mib for sample in theirs),
            least_overlap=min(sample.overlap for sample in theirs),
        )


def rounded(number: float) -> str:
    return f"{number:,.0f}" if number >= 99.95 else f"{number:#.3g}"


def table(rows: Sequence[Row]) -> str:
    titles = list(rows[0])
    lines = [titles, ["---"] * len(titles), *([row[title] for title in titles] for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def summary_row(summary: Summary) -> Row:
    measure = MEASURES[summary.measure]
    row = {
        "Model": f"`{summary.model}`",
        "Rival": summary.rival,
        f"Lockstep, {measure.unit}": rounded(summary.ours),
        f"Rival, {measure.unit}": rounded(summary.theirs),
        measure.ratio: rounded(summary.ratio),
        "Range": f"{rounded(summary.lowest_ratio)} to {rounded(summary.highest_ratio)}",
    }
    if measure.name == "efficiency":
        row["Least overlap"] = f"{summary.least_overlap:.0%}"
    elif not measure.ends_at_first_step:
        row["Lockstep, peak MiB"] = f"{summary.our_mib:,.0f}"
        row["Rival, peak MiB"] = f"{summary.their_mib:,.0f}"
    return row


def remarks(comparison: Comparison) -> Iterator[str]:
    """Whatever the table lacks."""
    model = f"`{comparison.job.model}`"
    for name, cause in comparison.failures.items():
        yield f"- {model}, {name}: {cause}"
    for rival, pairs in comparison.pairs.items():
        if len(pairs) < comparison.rounds:
            yield f"- {model} ran {len(pairs)} of {comparison.rounds} rounds against {rival}"


def comparison_sections(results: Results) -> Iterator[str]:
    groups: dict[str, list[Comparison]] = {}
    for comparison in results.comparisons.values():
        title = f"{MEASURES[comparison.measure].title} ({comparison.job.describe_conditions()})"
        groups.setdefault(title, []).append(comparison)
    for title, group in groups.items():
        yield f"## {title}"
        if rows := [summary_row(summary) for each in group for summary in summarize(each)]:
            yield table(rows)
        if lines := [remark for each in group for remark in remarks(each)]:
            yield "\n".join(lines)


def screening_sections(results: Results) -> Iterator[str]:
    groups: dict[str, list[Job]] = {}
    for job, outcomes in results.screening.items():
        if outcomes:
            groups.setdefault(job.describe_conditions(), []).append(job)
    for conditions, jobs in groups.items():
        rows, failures = [], []
        for peer in (variant.name for variant in VARIANTS):
            cells = {}
            for job in jobs:
                model, outcome = f"`{job.model}`", results.screening[job].get(peer)
                cells[model] = rounded(outcome.step_ms) if isinstance(outcome, Sample) else ""
                if isinstance(outcome, str):
                    cells[model] = "failed"
                    failures.append(f"- {model}, {peer}: {outcome}")
            if any(cells.values()):
                rows.append({"Peer": peer} | cells)
        yield f"## Screening: a step in ms, from one short run ({conditions})"
        yield table(rows)
        if failures:
            yield "\n".join(failures)


def report(results: Results) -> str:
    outcomes = [each for by_peer in results.screening.values() for each in by_peer.values()]
    for comparison in results.comparisons.values():
        outcomes += [pair.theirs for pairs in comparison.pairs.values() for pair in pairs]
    versions = {
        " with ".join(f"{name} {version}" for name, version in outcome.versions.items())
        for outcome in outcomes
        if isinstance(outcome, Sample) and outcome.versions
    }
    settings = {
        f"{name}={value}"
        for comparison in results.comparisons.values()
        for name, value in comparison.versions.items()
        if name.startswith("OMPI_MCA_")
    }
    hardware = ", ".join(results.hardware.values())
    conditions = "; ".join([hardware, *sorted(versions), *sorted(settings)])
    return "\n\n".join([conditions, *screening_sections(results), *comparison_sections(results)])
