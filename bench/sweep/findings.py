"""A sweep with all that follows from it, and its tables for people."""

from __future__ import annotations

from dataclasses import dataclass

from .forecast import Forecast, Premise, make_forecast
from .points import Point, baseline_of, conclude, points_of
from .results import PARTS, Sweep
from .units import figure, plural

#: The headings, and then the rows.
Table = list[list[str]]


def aligned(table: Table) -> str:
    widths = [max(map(len, column)) for column in zip(*table)]
    return "\n".join("  ".join(map(str.rjust, row, widths)).rstrip() for row in table)


@dataclass(frozen=True)
class Findings:
    sweep: Sweep
    points: list[Point]
    baseline: Point | None
    forecast: Forecast | None

    @staticmethod
    def of(sweep: Sweep, premise: Premise | None) -> Findings:
        points = points_of(sweep)
        forecast = make_forecast(sweep, points, premise) if premise else None
        return Findings(sweep, points, baseline_of(points), forecast)

    @property
    def conclusion(self) -> str:
        return conclude(self.sweep.setup.mode, self.points)

    @property
    def remarks(self) -> list[str]:
        each = [f"{plural(p.ranks, 'rank')}: {text}" for p in self.points for text in p.remarks]
        return each + self.sweep.gaps

    @property
    def efficiency_heading(self) -> str:
        return (
            f"efficiency vs {plural(self.baseline.ranks, 'rank')}"
            if self.baseline
            else "efficiency"
        )

    def point_table(self) -> Table:
        table = [
            ["ranks", "hosts", "batch", "step ms", "examples/s", "range", self.efficiency_heading]
        ]
        for p in self.points:
            figures = [""] * 5
            if p.step_ms and p.examples_per_second and p.slowest and p.fastest:
                figures = [str(p.hosts), str(p.batch_size), figure(p.step_ms)]
                spread = f"{figure(p.slowest)} to {figure(p.fastest)}"
                figures += [figure(p.examples_per_second), spread if p.repeats > 1 else "one run"]
            table.append([str(p.ranks), *figures, f"{p.efficiency:.0%}" if p.counts else p.status])
        return table

    def split_table(self) -> Table:
        table = [["ranks", *(f"{part} ms" for part in PARTS)]]
        for p in (point for point in self.points if point.split_ms):
            parts = (figure(p.split_ms[part]) if part in p.split_ms else "" for part in PARTS)
            table.append([str(p.ranks), *parts])
        return table

    def forecast_table(self) -> Table:
        table = [["ranks", "hosts", "batch", "step ms", "examples/s", self.efficiency_heading]]
        for p in self.forecast.predictions if self.forecast else []:
            counts = map(str, (p.ranks, p.hosts, p.batch_size))
            table.append(
                [*counts, figure(p.step_ms), figure(p.examples_per_second), f"{p.efficiency:.0%}"]
            )
        return table

    def as_text(self) -> str:
        parts = [aligned(self.point_table()), "\n".join([self.conclusion, *self.remarks])]
        if self.forecast:
            heading = f"Forecast, not measured, for {self.forecast.label}:"
            parts.append(f"{heading}\n{aligned(self.forecast_table())}")
        return "\n\n".join(parts) + "\n"
