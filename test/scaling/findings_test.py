"""From runs to points, tables and charts, on figures that the tests make up."""

import csv
import json
import tempfile
import unittest
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

from forecast_test import FAR, STEP

from sweep.findings import Findings
from sweep.forecast import Premise
from sweep.outputs import as_csv, write_all
from sweep.points import points_of
from sweep.results import PARTS, Bandwidth, Run, Setup, Sweep
from sweep.seats import Seat, find_crowding, other_load, read_seats, show_cores

SEAT = Seat(0, "a", "a", [0], None, "Some CPU", 8, "6.1", [])


def repeat(ranks: int, step_ms: float, batch: int = 100, cores: int = 64) -> Run:
    split = dict(zip(PARTS, (0, 10, step_ms - 10, 0), strict=True))
    summary = {"steps": 9, "examples_seen": 9 * batch, "median_step_ms": step_ms}
    seats = [replace(SEAT, rank=rank, cores=[rank % cores]) for rank in range(ranks)]
    run = Run("repeat", ranks, f"ranks-{ranks}", seats=seats, batch_size=batch)
    return replace(run, summary={**summary, "step_split_ms": split})


def sweep_of(mode: str, ranks: list[int], runs: list[Run]) -> Sweep:
    setup = Setup(mode, ranks, "mpirun", 3, 1, 1, None, "bench/scaling", "/", "today", {}, {})
    return Sweep(setup, {"batch-size": "100", "model": "mlp"}, runs)


class Page(HTMLParser):
    def __init__(self, html: str) -> None:
        super().__init__()
        self.names: set[str] = set()
        self.text = ""
        self.feed(html)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.names |= {tag, *dict(attrs)}

    def handle_data(self, data: str) -> None:
        self.text += data


class Points(unittest.TestCase):
    def test_efficiency_compares_medians_with_the_first_point_that_counts(self) -> None:
        runs = [replace(repeat(1, 10), failure="out of memory")]
        runs += [repeat(2, ms, 200) for ms in (10, 40, 8)] + [repeat(8, 16, 800)]
        findings = Findings.of(sweep_of("weak", [1, 2, 8, 16], runs), None)
        failed, two, eight, unrun = findings.points
        self.assertEqual((failed.status, failed.efficiency), ("failed", None))
        self.assertEqual((two.slowest, two.examples_per_second, two.fastest), (5000, 20000, 25000))
        self.assertEqual((eight.speedup, eight.efficiency, eight.baseline_ranks), (2.5, 0.625, 2))
        self.assertEqual(unrun.status, "not run")
        self.assertIn("baseline of 2 ranks", findings.conclusion)
        self.assertIn("loss is in communication, 6.00 ms", findings.conclusion)
        self.assertIn("1 rank: ranks-1 failed: out of memory", findings.remarks)

    def test_strong_scaling_blames_compute_that_does_not_shrink(self) -> None:
        findings = Findings.of(sweep_of("strong", [1, 4], [repeat(1, 10), repeat(4, 12)]), None)
        self.assertIn("loss is in compute, 7.50 ms", findings.conclusion)

    def test_an_oversubscribed_point_is_neither_counted_nor_the_baseline(self) -> None:
        runs = [repeat(2, 10, cores=1), repeat(4, 10), repeat(8, 10), repeat(8, 10, cores=4)]
        points = points_of(sweep_of("strong", [2, 4, 8], runs))
        self.assertEqual(
            [p.status for p in points], ["oversubscribed", "measured", "oversubscribed"]
        )
        self.assertEqual([p.efficiency for p in points], [None, 1, None])

    def test_a_repeat_that_other_programs_disturbed_does_not_count(self) -> None:
        def disturbed(run: Run) -> Run:
            last = replace(run.seats[-1], seconds=10, busy_seconds=10, own_seconds=4.9)
            return replace(run, seats=[*run.seats[:-1], last])

        runs = [repeat(1, 10), disturbed(repeat(1, 20)), disturbed(repeat(1, 20))]
        findings = Findings.of(sweep_of("weak", [1, 2], [*runs, disturbed(repeat(2, 20))]), None)
        one, two = findings.points
        self.assertEqual((one.status, one.repeats, one.step_ms), ("measured", 1, 10))
        self.assertEqual((two.status, two.efficiency), ("disturbed", None))
        self.assertIn("took 50%", two.remarks[0])
        self.assertIn("cores that nothing else uses", findings.conclusion)

    def test_a_faster_link_is_advised_only_between_hosts(self) -> None:
        def advice(second_host: str) -> str:
            run = repeat(2, 20, 200)
            run.seats[1] = replace(run.seats[1], host=second_host)
            return Findings.of(sweep_of("weak", [1, 2], [repeat(1, 10), run]), None).conclusion

        self.assertIn("faster link", advice("b"))
        self.assertIn("loss is in communication", advice("a"))
        self.assertNotRegex(advice("a"), "link|--compress")

    def test_a_batch_that_the_data_cannot_fill_counts_as_what_it_holds(self) -> None:
        [point] = points_of(sweep_of("weak", [4], [replace(repeat(4, 10), batch_size=400)]))
        self.assertEqual(point.examples_per_second, 10000)
        self.assertIn("fills only 100 examples", point.remarks[0])

    def test_strong_scaling_forecasts_each_count_from_its_own_share(self) -> None:
        sweep = sweep_of("strong", [1], [repeat(1, 100)])
        sweep.profiles = [replace(STEP, examples=25), replace(STEP, examples=13, step_ms=32)]
        forecast = Findings.of(sweep, Premise(FAR, 2)).forecast
        assert forecast
        rows = [(p.ranks, p.hosts, p.batch_size, p.step_ms) for p in forecast.predictions]
        self.assertEqual(rows, [(4, 2, 100, 34 + 1), (8, 4, 100, 32 + 2)])
        self.assertAlmostEqual(forecast.predictions[0].efficiency, 100 / 35 / 4)


class Seats(unittest.TestCase):
    def test_hosts_of_one_machine_share_its_cores_quota_and_gpus(self) -> None:
        line = "[1,0]<stdout>:lockstep-seat\t{0}\thost{0}\tone\t {0} {0}\t{1}\t1\tCPU\t1048576\t6\t"
        line += "GPU-1, H100, 550\t\tend\n"

        def seats(cpu_max: str, under_slurm: bool = False) -> list[Seat]:
            return read_seats(line.format(1, cpu_max) + line.format(0, cpu_max), under_slurm)

        free = seats("max 100000")
        self.assertEqual([(s.host, s.cores) for s in free], [("host0", [0]), ("host1", [1])])
        self.assertEqual(find_crowding(free, 1, on_gpus=False), "")
        self.assertIn("2 of the 4 cores", find_crowding(free, 2, on_gpus=False))
        self.assertIn("1 of the 2 GPUs", find_crowding(free, 1, on_gpus=True))
        self.assertIn("1.5 of the 2", find_crowding(seats("150000 100000"), 1, on_gpus=False))
        self.assertIn("1 of the 2", find_crowding(seats("", True), 1, on_gpus=False))
        self.assertEqual(show_cores([0, 1, 2, 3, 8]), "0-3,8")

    def test_load_counts_only_where_it_leaves_the_ranks_too_few_cores(self) -> None:
        def unbound(ranks: int, others: float) -> list[Seat]:
            busy = 10 * (ranks + others) + 0.1
            seat = replace(SEAT, cores=[0, 1, 2, 3], seconds=10, busy_seconds=busy, own_seconds=10)
            return [seat] * ranks

        self.assertAlmostEqual(other_load(unbound(4, 0), 1), 0)
        self.assertAlmostEqual(other_load(unbound(1, 3), 1), 0)
        self.assertAlmostEqual(other_load(unbound(2, 1), 2), 0.25)


class Files(unittest.TestCase):
    def written(self, sweep: Sweep) -> Path:
        out = Path(self.enterContext(tempfile.TemporaryDirectory()))
        write_all(Findings.of(sweep, Premise(FAR, None)), out)
        return out

    def test_users_text_stays_text(self) -> None:
        text = "=<script src=\"x\">&amp;, 'é'"
        odd = text + "\x1b\udcff"
        runs = [replace(repeat(1, 10), command=odd, device=odd, seats=[replace(SEAT, host=odd)])]
        sweep = sweep_of("weak", [1, 2], [*runs, replace(repeat(2, 10), failure=odd)])
        sweep.setup = replace(sweep.setup, command=odd, environment={odd: odd})
        sweep.config["model"] = odd
        sweep.profiles = [replace(STEP, examples=100)]
        sweep.bandwidths = [Bandwidth(2, odd, 1024, 1, 1)]
        out = self.written(sweep)

        page = Page((out / "report.html").read_text(encoding="utf-8"))
        self.assertFalse(page.names & {"script", "src", "href", "link", "img"})
        self.assertIn(f"ranks-2 failed: {text}", page.text)
        self.assertEqual(len(list(out.glob("*.svg"))), 5)
        for chart in out.glob("*.svg"):
            self.assertIn(text, "".join(ElementTree.parse(chart).getroot().itertext()))
        with (out / "scaling.csv").open(encoding="utf-8", newline="") as file:
            self.assertIn(text, list(csv.DictReader(file))[1]["remarks"])
        self.assertEqual(Sweep.from_json(json.loads((out / "scaling.json").read_bytes())), sweep)

    def test_no_cell_is_a_formula(self) -> None:
        cells = {"a": "=1+1", "b": ["@x", "y"], "c": " -2", "d": -2.0, "e": None}
        self.assertEqual(as_csv([cells]).splitlines()[1], "'=1+1,'@x; y,' -2,-2,")

    def test_a_report_shows_whatever_there_is(self) -> None:
        on_gpus = replace(repeat(2, 10), device="cuda (H100)")
        on_gpus.summary["step_split_ms"].update(communication=None, waiting=None)
        for runs, charts in [
            ([], set()),
            ([repeat(2, 10, cores=1)], {"throughput", "step-split"}),
            ([repeat(1, 10), on_gpus, repeat(64, 20)], {"throughput", "efficiency", "step-split"}),
        ]:
            out = self.written(sweep_of("weak", [1, 2, 64], runs))
            self.assertEqual({chart.stem for chart in out.glob("*.svg")}, charts)
            self.assertEqual((out / "report.html").read_text().count("<svg"), len(charts))
