"""The report: one HTML page with no script and nothing to fetch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from .charts import describe_sweep
from .findings import Findings, Table
from .points import repeats_of
from .results import Sweep
from .seats import show_cores
from .svg import STYLE, Chart, escape
from .units import figure, plural, show_bytes

PAGE_STYLE = """
:root{color-scheme:light dark;--ink:#1f2328;--paper:#fff;--line:#d8dee4;--accent:#d1600a}
@media(prefers-color-scheme:dark){:root{--ink:#e6edf3;--paper:#0d1117;--line:#30363d}}
body{font:15px/1.5 system-ui,'Segoe UI',Helvetica,Arial,sans-serif;color:var(--ink);
  background:var(--paper);max-width:800px;margin:2rem auto;padding:0 1rem;overflow-wrap:anywhere}
h1{margin-bottom:0}h1+p{margin-top:0;opacity:.7}h2{margin-top:2.5rem}
svg{display:block;margin:1.5rem 0 .5rem}summary{cursor:pointer}
table{border-collapse:collapse;margin:1rem 0;width:100%;font-variant-numeric:tabular-nums}
th,td{padding:.3rem .6rem;border-bottom:1px solid var(--line);text-align:right;vertical-align:top}
.text th,.text td{text-align:left}.text td:first-child{white-space:nowrap}
.figures{overflow-wrap:normal}.text{font-size:13px}.lead{font-size:1.15rem}
.forecast{border:2px dashed var(--accent);border-radius:8px;padding:0 1rem;margin-top:2.5rem}
.forecast h2{margin-top:1rem}
"""


def tag(name: str, text: object) -> str:
    return f"<{name}>{escape(text)}</{name}>"


def table(rows: Table, kind: str = "figures") -> str:
    if len(rows) < 2:
        return ""
    lines = (
        "".join(tag("td" if at else "th", cell) for cell in row) for at, row in enumerate(rows)
    )
    return f'<table class="{kind}">' + "".join(f"<tr>{line}</tr>\n" for line in lines) + "</table>"


def bullets(items: Iterable[str]) -> str:
    return "<ul>" + "".join(tag("li", item) for item in items) + "</ul>"


def folded(summary: str, content: str) -> str:
    return f"<details>{tag('summary', summary)}{content}</details>" if content else ""


def bandwidth_table(sweep: Sweep) -> Table:
    return [["ranks", "size", "algorithm", "time µs", "bus GB/s"]] + [
        [str(r.ranks), show_bytes(r.bytes), r.algorithm, figure(r.time_us), figure(r.busbw_gb_s)]
        for r in sweep.bandwidths
    ]


def setup_table(sweep: Sweep) -> Table:
    setup = sweep.setup
    machines = {seat.machine: seat for run in sweep.runs for seat in run.seats}
    hardware = Counter(
        f"{seat.cpu}, {seat.memory_gib:g} GiB, Linux {seat.kernel}"
        + "".join(f"; {gpu.partition(', ')[2]}" for gpu in seat.gpus)
        for seat in machines.values()
    )
    devices = sorted({run.device for run in sweep.runs if run.device})
    each = f"{plural(setup.cores_per_rank, 'core')}, {plural(setup.threads, 'thread')}"
    return [
        ["started", setup.started],
        ["command", setup.command],
        ["in", setup.directory],
        ["each rank", ", ".join([each, *devices])],
        *([plural(number, "machine"), text] for text, number in hardware.items()),
        *map(list, setup.versions.items()),
        *map(list, setup.environment.items()),
    ]


def binding_table(sweep: Sweep) -> Table:
    rows = [["ranks", "host", "cores of each rank"]]
    for ranks in sweep.setup.ranks:
        hosts: dict[str, list[str]] = {}
        for seat in (seat for run in repeats_of(sweep, ranks)[:1] for seat in run.seats):
            hosts.setdefault(seat.host, []).append(show_cores(seat.cores))
        rows += [[str(ranks), host, " | ".join(cores)] for host, cores in hosts.items()]
    return rows


def render(findings: Findings, charts: dict[str, Chart]) -> str:
    sweep = findings.sweep

    def draw(*names: str) -> str:
        return "".join(charts[name].inline() for name in names if name in charts)

    title = f"{sweep.setup.mode.title()} scaling"
    body = [
        tag("h1", title),
        tag("p", describe_sweep(sweep)),
        f'<p class="lead">{escape(findings.conclusion)}</p>',
        table(findings.point_table()),
        bullets(findings.remarks),
        draw("throughput", "efficiency", "step-split"),
        folded("The step's parts in figures", table(findings.split_table())),
        draw("bandwidth"),
        folded("The bandwidth in figures", table(bandwidth_table(sweep))),
    ]
    if findings.forecast:
        body += [
            '<section class="forecast"><h2>Forecast</h2>',
            tag("p", "Nothing in this frame was measured. It assumes:"),
            bullets(findings.forecast.assumptions),
            draw("forecast", "forecast-split"),
            table(findings.forecast_table()),
            "</section>",
        ]
    options: Table = [[], *map(list, sweep.config.items())]
    commands = [["run", "command"], *([run.name, run.command] for run in sweep.runs)]
    body += [
        "<h2>How it was measured</h2>",
        table([[], *setup_table(sweep)], "text"),
        folded("The binding, in each point's first run", table(binding_table(sweep), "text")),
        folded("The job's options, as the short trial run resolved them", table(options, "text")),
        folded("Every command, in its order", table(commands, "text")),
    ]
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width,initial-scale=1">\n'
        f"{tag('title', f'{title}: {describe_sweep(sweep)}')}<style>{PAGE_STYLE}{STYLE}</style>"
        "</head>\n<body>\n" + "\n".join(body) + "\n</body></html>\n"
    )
