"""A sweep's charts. Measurements are solid and blue, and a forecast never shares their frame."""

from __future__ import annotations

from collections.abc import Sequence

from .forecast import Forecast
from .points import FAILED, Point, ideal
from .results import PARTS, Bandwidth, Sweep
from .svg import LEFT, Axis, Chart, linear_axis, log_axis, short
from .units import figure, plural, show_bytes, show_rate

PART_COLORS = dict(zip(PARTS, ("teal", "blue", "orange", "purple")))
PART_NAMES = {**{part: part for part in PARTS}, "communication": "exposed communication"}
IDEAL, FORECAST = "2 4", "7 4"


def describe_job(sweep: Sweep) -> str:
    model = sweep.config.get("model", "job").rpartition("/")[2][:30]
    each = "a rank" if sweep.setup.mode == "weak" else "in all"
    return f"{model}, a batch of {sweep.config.get('batch-size', '?')} {each}"


def describe_sweep(sweep: Sweep) -> str:
    links = f", links of {show_rate(sweep.setup.rate)}" if sweep.setup.rate else ""
    return f"{describe_job(sweep)}, {plural(sweep.setup.cores_per_rank, 'core')} a rank{links}"


def ranks_axis(ranks: Sequence[int]) -> Axis:
    first, last = min(ranks), max(ranks)
    if last > 8 * first:
        return Axis("ranks", first / 1.25, last * 1.25, ranks, "{:.0f}".format, logarithmic=True)
    margin = 0.07 * (last - first) or 1
    return Axis("ranks", first - margin, last + margin, ranks, "{:g}".format)


def throughput_axis(x: Axis, values: list[float]) -> Axis:
    """Of the same kind as `x`, so that the ideal is a straight line."""
    title = "examples a second"
    return (
        log_axis(title, min(values), max(values))
        if x.logarithmic
        else linear_axis(title, max(values))
    )


def draw_curve(
    chart: Chart, values: list[tuple[float, float]], color: str, dashes: str = ""
) -> None:
    chart.stroke([chart.at(*value) for value in values], color, 2, dashes)
    for value in values:
        chart.dot(chart.at(*value), color, hollow=bool(dashes))


def label_point(chart: Chart, x: float, y: float, text: str, color: str) -> None:
    """Below it, where the ideal is not, unless that is where the axis lies."""
    left, top = chart.at(x, y)
    below = top + 19 < chart.at_foot(x)[1]
    chart.text((left + 4, top + 19) if below else (left - 6, top - 11), text, color)


def throughput(sweep: Sweep, points: list[Point], baseline: Point | None) -> Chart:
    ran = [point for point in points if point.repeats]
    counted = [point for point in ran if point.counts]
    x = ranks_axis([point.ranks for point in points])
    # A little further than the points, which may hide it.
    ends = max(x.low, 0), ran[-1].ranks * x.high / points[-1].ranks
    line = [(ranks, ideal(baseline, ranks)) for ranks in ends] if baseline else []
    values = [value for point in ran for value in (point.slowest, point.fastest) if value]
    y = throughput_axis(x, values + [value for _, value in line])
    chart = Chart(f"{sweep.setup.mode.title()} scaling", describe_sweep(sweep), x, y)

    if baseline:
        chart.stroke([chart.at(*value) for value in line], "faint", 1.5, IDEAL)
        draw_curve(chart, [(p.ranks, p.examples_per_second or 0) for p in counted], "blue")
        chart.key("median and range of the repeats", "blue")
        chart.key(f"ideal, from {plural(baseline.ranks, 'rank')}", "faint", dashes=IDEAL)
    for point in points:
        if point.slowest and point.fastest and point.examples_per_second:
            color = "blue" if point.counts else "faint"
            chart.whisker(point.ranks, point.slowest, point.fastest, color)
            chart.dot(chart.at(point.ranks, point.examples_per_second), color, not point.counts)
            label_point(chart, point.ranks, point.slowest, short(point.examples_per_second), color)
        else:
            color = "red" if point.status == FAILED else "faint"
            chart.text(chart.at_foot(point.ranks), point.status, color)
    if uncounted := sorted({point.status for point in ran if not point.counts}):
        chart.key(f"{' or '.join(uncounted)}: not counted", "faint", "ring")
    return chart


def efficiency(sweep: Sweep, points: list[Point], baseline: Point) -> Chart:
    counted = [point for point in points if point.counts]
    ranges = [
        [(value or 0) / ideal(baseline, p.ranks) for value in (p.slowest, p.fastest)]
        for p in counted
    ]
    x = ranks_axis([point.ranks for point in counted])
    y = linear_axis("efficiency", max(1.01, *map(max, ranges)), "{:.0%}".format)
    title = f"Efficiency against {plural(baseline.ranks, 'rank')}"
    chart = Chart(title, describe_sweep(sweep), x, y)
    chart.stroke([chart.at(x.low, 1), chart.at(x.high, 1)], "faint", 1.5, IDEAL)
    draw_curve(chart, [(point.ranks, point.efficiency or 0) for point in counted], "blue")
    for point, (low, high) in zip(counted, ranges):
        chart.whisker(point.ranks, low, high, "blue")
        label_point(chart, point.ranks, low, f"{point.efficiency:.0%}", "blue")
    chart.key("median and range of the repeats", "blue")
    chart.key("ideal", "faint", dashes=IDEAL)
    return chart


def split_bars(title: str, subtitle: str, rows: list[tuple[int, dict[str, float], str]]) -> Chart:
    """A row has the ranks, the parts of a step and a remark if it does not count."""
    room = 1.4 if any(remark for _, _, remark in rows) else 1.08
    x = linear_axis(
        "ms a step", room * max(sum(split.values()) for _, split, _ in rows), "{:g}".format
    )
    chart = Chart(title, subtitle, x, Axis("ranks", len(rows), 0, [], str), frame=36 * len(rows))
    for row, (ranks, split, remark) in enumerate(rows):
        middle, done = chart.y(row + 0.5), 0.0
        chart.text((LEFT - 8, middle + 4), str(ranks), "faint", "end")
        for part, ms in split.items():
            left, width = chart.x(done), chart.x(done + ms) - chart.x(done)
            chart.box((left, middle - 12), width, 24, PART_COLORS[part], pale=bool(remark))
            if width > 40 and not remark:
                share = f"{ms / sum(split.values()):.0%}"
                chart.text((left + width / 2, middle + 4), share, "paper", font_weight=600)
            done += ms
        chart.text((chart.x(done) + 6, middle + 4), f"{figure(done)}{remark}", "ink", "start")
    for part in max((split for _, split, _ in rows), key=len):
        chart.key(PART_NAMES[part], PART_COLORS[part], "box")
    return chart


def step_split(sweep: Sweep, points: list[Point]) -> Chart:
    rows = [(p.ranks, p.split_ms, "" if p.counts else f", {p.status}") for p in points]
    return split_bars("Where a mean step goes", describe_sweep(sweep), rows)


def bandwidth(rows: list[Bandwidth], rate: float | None) -> Chart:
    """Up to four rank counts from the most down, and MPI's own sum on the most."""
    counts = sorted({row.ranks for row in rows})
    shown = counts[:: -((len(counts) + 3) // 4)]
    ours = rows[0].algorithm
    curves = [
        (f"{ranks} ranks", ranks, ours, color, "")
        for ranks, color in zip(shown, ("blue", "teal", "purple", "red"))
    ]
    if ours != "mpi":
        curves.append((f"MPI's own, {counts[-1]} ranks", counts[-1], "mpi", "faint", FORECAST))
    sizes = sorted({row.bytes for row in rows})
    x = Axis("size of the sum", sizes[0] / 1.5, sizes[-1] * 1.5, sizes, show_bytes, True)
    most = max(*(row.busbw_gb_s for row in rows), (rate or 0) / 8e9)
    subtitle = f"What each rank's link carries in an all-reduce of f32, with --collective {ours}"
    chart = Chart("Bus bandwidth", subtitle, x, linear_axis("GB/s", most))
    for label, ranks, algorithm, color, dashes in curves:
        chosen = [row for row in rows if (row.ranks, row.algorithm) == (ranks, algorithm)]
        draw_curve(chart, [(row.bytes, row.busbw_gb_s) for row in chosen], color, dashes)
        chart.key(label, color, dashes=dashes)
    if rate:
        chart.stroke([chart.at(end, rate / 8e9) for end in (x.low, x.high)], "faint", 1.5, IDEAL)
        chart.key("the link", "faint", dashes=IDEAL)
    return chart


def forecast_throughput(sweep: Sweep, forecast: Forecast, baseline: Point) -> Chart:
    curve = [(p.ranks, p.examples_per_second) for p in forecast.predictions]
    line = [(ranks, ideal(baseline, ranks)) for ranks, _ in curve]
    x = ranks_axis([ranks for ranks, _ in curve])
    y = throughput_axis(x, [value for _, value in curve + line])
    title = f"Forecast, not measured: {sweep.setup.mode} scaling"
    chart = Chart(title, f"{describe_job(sweep)}, {forecast.label}", x, y)
    chart.stroke([chart.at(*value) for value in line], "faint", 1.5, IDEAL)
    draw_curve(chart, list(curve), "orange", FORECAST)
    for p in forecast.predictions:
        label_point(chart, p.ranks, p.examples_per_second, f"{p.efficiency:.0%}", "orange")
    chart.key("forecast, with its efficiency", "orange", dashes=FORECAST)
    chart.key(f"ideal, from the measured {plural(baseline.ranks, 'rank')}", "faint", dashes=IDEAL)
    return chart


def forecast_split(sweep: Sweep, forecast: Forecast) -> Chart:
    rows = [(p.ranks, p.split_ms, "") for p in forecast.predictions]
    title = "Forecast, not measured: where a step goes"
    return split_bars(title, f"{describe_job(sweep)}, {forecast.label}", rows)


def draw_all(
    sweep: Sweep, points: list[Point], baseline: Point | None, forecast: Forecast | None
) -> dict[str, Chart]:
    """Those for which there are figures, by their files' names."""
    charts = {}
    if any(point.repeats for point in points):
        charts["throughput"] = throughput(sweep, points, baseline)
    if baseline and sum(point.counts for point in points) > 1:
        charts["efficiency"] = efficiency(sweep, points, baseline)
    if split := [point for point in points if point.split_ms]:
        charts["step-split"] = step_split(sweep, split)
    if sweep.bandwidths:
        charts["bandwidth"] = bandwidth(sweep.bandwidths, sweep.setup.rate)
    if forecast and baseline:
        charts["forecast"] = forecast_throughput(sweep, forecast, baseline)
        charts["forecast-split"] = forecast_split(sweep, forecast)
    return charts
