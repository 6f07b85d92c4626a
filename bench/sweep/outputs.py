"""The files of a sweep's folder. Each is whole or absent."""

from __future__ import annotations

import csv
import io
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from . import charts, report
from .findings import Findings
from .results import PARTS

FORMAT_VERSION = 1


def write(path: Path, text: str) -> None:
    partial = path.with_name(f".{path.name}")
    partial.write_bytes(text.encode(errors="backslashreplace"))
    partial.replace(path)


def cell(value: object) -> object:
    """A spreadsheet would run text that begins like a formula."""
    if isinstance(value, list):
        value = "; ".join(value)
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return f"{value:.6g}" if isinstance(value, float) else value


def as_csv(records: list[dict[str, Any]]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(records[0]))
    writer.writeheader()
    writer.writerows({name: cell(value) for name, value in row.items()} for row in records)
    return text.getvalue()


def flatten(record: dict[str, Any]) -> dict[str, Any]:
    """Gives each part of the step a column."""
    flat = {}
    for name, value in record.items():
        flat.update(
            {f"{p}_ms": value.get(p) for p in PARTS} if name == "split_ms" else {name: value}
        )
    return flat


def write_json(findings: Findings, out: Path) -> None:
    data = {
        "format_version": FORMAT_VERSION,
        "conclusion": findings.conclusion,
        "baseline_ranks": findings.baseline.ranks if findings.baseline else None,
        "points": [asdict(point) for point in findings.points],
        "forecast": asdict(findings.forecast) if findings.forecast else None,
        **asdict(findings.sweep),
    }
    write(out / "scaling.json", json.dumps(data, indent=1) + "\n")


def write_all(findings: Findings, out: Path) -> None:
    write_json(findings, out)
    sweep, forecast = findings.sweep, findings.forecast
    tables = {
        "scaling": [{"mode": sweep.setup.mode, **asdict(point)} for point in findings.points],
        "bandwidth": [asdict(row) for row in sweep.bandwidths],
        "forecast": [asdict(row) for row in forecast.predictions] if forecast else [],
    }
    for name, records in tables.items():
        if records:
            write(out / f"{name}.csv", as_csv([flatten(record) for record in records]))
    drawn = charts.draw_all(sweep, findings.points, findings.baseline, forecast)
    for name, chart in drawn.items():
        write(out / f"{name}.svg", chart.document())
    write(out / "report.html", report.render(findings, drawn))
