"""Replays a sweep's traced step in SimGrid, and holds the forecast against the result.

Every rank runs Lockstep's own schedules, message by message, on a fat tree. Each rank count is
simulated with the ring, with two levels and with asynchronous rounds.
"""

from __future__ import annotations

import argparse
import json
import subprocess
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from . import options as command_line
from . import units
from .charts import FORECAST, describe_job, ranks_axis
from .findings import Table, aligned
from .forecast import predict_split
from .job import Refusal
from .launchers import ROOT
from .main import FAILED, guarded, read_sweep
from .network import PAYLOAD, Cluster, Network
from .outputs import as_csv, write
from .plans import Habits, make_plan
from .runner import claim
from .svg import Chart, linear_axis
from .traces import Profile

TOLERANCE = 0.15
RANKS = "4,8,16,32,64,128,256,512,1024"
COLORS = {"ring": "orange", "two levels": "blue", "asynchronous": "teal"}


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bench/simulate",
        description=__doc__,
        epilog="It needs bench_replay: install libsimgrid-dev, and run `meson setup --reconfigure "
        "build && ninja -C build bench/bench_replay`. It exits with 1 if the forecast is off by "
        f"more than {100 * TOLERANCE:.0f} percent.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("sweep", type=Path, metavar="DIR", help="the --out of bench/scaling")
    add("--out", type=Path, metavar="DIR", help="for simulated.csv and .svg [a new one in runs/]")
    add("--ranks", type=units.counts, default=RANKS, metavar="N,N,...", help="[4 to 1,024]")
    add("--ranks-per-host", type=units.count, default=4, metavar="N", help="[4]")
    add("--spines", type=units.count, default=16, metavar="N", help="above leaves of 16 hosts [16]")
    add("--sync-every", type=units.count, default=20, metavar="K", help="when asynchronous [20]")
    add("--staleness", type=units.count, default=5, metavar="STEPS", help="likewise [5]")
    add("--replay", metavar="FILE", help="[build/bench/bench_replay]")
    command_line.add_options(parser, "The network", command_line.NETWORK_OPTIONS)
    return parser


@dataclass(frozen=True)
class Simulator:
    program: Path
    network: Network
    spines: int = 16

    def step_ms(self, profile: Profile, habits: Habits, cluster: Cluster) -> float:
        plan = make_plan(profile, habits, cluster.ranks, cluster.hosts)
        job = {
            "ranks": cluster.ranks,
            "ranks_per_host": cluster.ranks_per_host,
            "collective": cluster.collective,
            "segment_bytes": self.network.segment,
            "spines": self.spines,
            "link_rate": PAYLOAD * self.network.bandwidth / 8,
            "latency": self.network.latency_ms / 1e3,
            "message_cost": self.network.message_ms / 1e3,
            "core_rate": self.network.core_rate / 8,
            "spare_core": habits.spare_core,
            "plan": [asdict(action) for action in plan.actions],
        }
        result = subprocess.run(
            [self.program], input=json.dumps(job), capture_output=True, text=True, check=False
        )
        if result.returncode != 0:
            cause = result.stderr.strip() or f"it ended with status {result.returncode}."
            raise OSError(f"the replay on {cluster.ranks} ranks failed: {cause}")
        return sum(plan.split([1e3 * mark for mark in json.loads(result.stdout)["marks"]]).values())


@dataclass(frozen=True)
class Comparison:
    form: str
    ranks: int
    traced_ms: float
    simulated_ms: float
    forecast_ms: float

    @property
    def error(self) -> float:
        return self.forecast_ms / self.simulated_ms - 1


def forms_of(job: Habits, sync_every: int, staleness: int) -> dict[str, Habits]:
    synchronous = replace(job, collective="auto", sync_every=1, staleness=0)
    return {
        "ring": replace(synchronous, collective="ring"),
        "two levels": synchronous,
        "asynchronous": replace(synchronous, sync_every=sync_every, staleness=staleness),
    }


def draw(rows: list[Comparison], subtitle: str) -> Chart:
    speeds = [row.traced_ms / ms for row in rows for ms in (row.simulated_ms, row.forecast_ms)]
    x = ranks_axis(sorted({row.ranks for row in rows}))
    y = linear_axis("speed per rank, against the trace", max(1.0, *speeds), "{:.0%}".format)
    chart = Chart("Simulated, not measured: SimGrid on a fat tree", subtitle, x, y)
    for form, color in COLORS.items():
        curve = [row for row in rows if row.form == form]
        simulated = [chart.at(row.ranks, row.traced_ms / row.simulated_ms) for row in curve]
        forecast = [chart.at(row.ranks, row.traced_ms / row.forecast_ms) for row in curve]
        chart.stroke(forecast, color, 1.2, FORECAST)
        chart.stroke(simulated, color)
        for point in simulated:
            chart.dot(point, color, hollow=True)
        chart.key(form, color)
    chart.key("the forecast of each", "faint", dashes=FORECAST)
    return chart


def judge(rows: list[Comparison]) -> tuple[str, bool]:
    """A table with a verdict, and whether that is good."""
    table: Table = [["form", "ranks", "SimGrid ms", "forecast ms", "error"]]
    for row in sorted(rows, key=lambda row: list(COLORS).index(row.form)):
        times = map(units.figure, (row.simulated_ms, row.forecast_ms))
        table.append([row.form, str(row.ranks), *times, f"{row.error:+.1%}"])
    worst = max(abs(row.error) for row in rows)
    verdict = f"The largest error is {worst:.1%}, and {TOLERANCE:.0%} is allowed."
    return f"{aligned(table)}\n{verdict}", worst <= TOLERANCE


def run_simulation(words: list[str]) -> int:
    options = make_parser().parse_args(words)
    sweep = read_sweep(options.sweep)
    try:
        usual = [ROOT / "build/bench/bench_replay"]
        program = command_line.find_program("--replay", options.replay, usual)
    except Refusal as missing:
        cause = str(missing).partition("\n")[0]
        raise Refusal(f"{cause}\nSee --help for how to build it.") from missing
    profiles = {profile.examples: profile for profile in sweep.profiles}
    if lacking := [ranks for ranks in options.ranks if sweep.share(ranks) not in profiles]:
        raise Refusal(
            f"{options.sweep} has no traced run with the share of the batch that each of "
            f"{lacking[0]} ranks has.\nGive other --ranks, or a sweep of --mode weak."
        )
    network = command_line.make_network(options, sweep.setup.rate)
    simulator = Simulator(program, network, options.spines)
    job = Habits.of(sweep.config, sweep.setup.cores_per_rank > sweep.setup.threads)
    out = command_line.out_folder(options, "simulated")
    claim(out).rmdir()

    rows: list[Comparison] = []
    for ranks in options.ranks:
        profile = profiles[sweep.share(ranks)]
        for form, habits in forms_of(job, options.sync_every, options.staleness).items():
            cluster = Cluster(ranks, options.ranks_per_host, habits.collective)
            forecast_ms = sum(predict_split(profile, habits, cluster, network).values())
            simulated_ms = simulator.step_ms(profile, habits, cluster)
            rows.append(Comparison(form, ranks, profile.step_ms, simulated_ms, forecast_ms))
            write(out / "simulated.csv", as_csv([asdict(row) for row in rows]))
            print(f"{ranks} ranks, {form}: {units.figure(simulated_ms)} ms a step", flush=True)
    subtitle = f"{describe_job(sweep)}, {network.describe(options.ranks_per_host)}"
    write(out / "simulated.svg", draw(rows, subtitle).document())
    verdict, good = judge(rows)
    print(f"\n{verdict}\nThe figures are in {out}")
    return 0 if good else FAILED


def main(words: list[str]) -> int:
    return guarded("simulate", lambda: run_simulation(words))
