"""The replay in SimGrid, against cases worked by hand, and the forecast against the replay."""

import os
import unittest
from dataclasses import replace
from itertools import product
from pathlib import Path

from sweep.forecast import predict_split
from sweep.network import PAYLOAD, Cluster, Network
from sweep.plans import Habits
from sweep.simulate import TOLERANCE, Comparison, Simulator, draw, forms_of, judge
from sweep.traces import Profile, Sum

REPLAY = Path(
    os.environ.get("BENCH_REPLAY", Path(__file__).parents[2] / "build/bench/bench_replay")
)
#: 100,000 bytes a millisecond, and messages that cost a core next to nothing.
LINK = Network(latency_ms=0, bandwidth=8e8 / PAYLOAD, message_ms=0, core_rate=1e18)
STEP = Profile(
    ranks=1,
    examples=8,
    forward_at=0,
    backward_at=10,
    backward_ends_at=30,
    update_at=30,
    update_ms=4,
    step_ms=34,
    buckets=[Sum(3_200_000, 30)],
    small_sums=[],
    tensors=20,
)


@unittest.skipUnless(REPLAY.is_file(), "bench_replay is built only where SimGrid is installed")
class Replay(unittest.TestCase):
    def test_a_ring_takes_the_time_of_its_bytes(self) -> None:
        step_ms = Simulator(REPLAY, LINK).step_ms(STEP, Habits(), Cluster(8, 1))
        self.assertAlmostEqual(step_ms, 34 + 2 * 7 / 8 * 32, delta=0.1)

    def test_a_small_sum_pays_the_latency_in_each_of_its_rounds(self) -> None:
        far = replace(LINK, latency_ms=2, bandwidth=1e14)
        step_ms = Simulator(REPLAY, far).step_ms(replace(STEP, buckets=[]), Habits(), Cluster(8, 1))
        self.assertAlmostEqual(step_ms, 34 + 3 * 2, delta=0.01)

    def test_flows_share_the_links_to_the_spines(self) -> None:
        # In the last of five rounds, all 16 hosts of each leaf send to the other leaf.
        step = replace(STEP, buckets=[Sum(50_000, 30)])
        full, thin = (
            Simulator(REPLAY, LINK, spines).step_ms(step, Habits(), Cluster(32, 1))
            for spines in (16, 1)
        )
        self.assertAlmostEqual(full, 34 + 5 * 0.5, delta=0.2)
        self.assertAlmostEqual(thin, 34 + (4 + 16) * 0.5, delta=0.5)

    def test_the_forecast_has_the_rounds_of_a_small_sum_on_any_number_of_hosts(self) -> None:
        far, step = replace(LINK, latency_ms=2, bandwidth=1e14), replace(STEP, buckets=[])
        for hosts in (3, 5, 6, 7, 12, 13):
            step_ms = Simulator(REPLAY, far).step_ms(step, Habits(), Cluster(hosts, 1))
            self.assertAlmostEqual(step_ms, 34 + 2 * len(Cluster(hosts, 1).sum(8)), delta=0.01)

    def test_the_forecast_agrees(self) -> None:
        step = replace(STEP, buckets=[Sum(800_000, at) for at in (15, 22, 30)])
        networks = (Network(0.025, 1e10, 0.015, 16e9), Network(1, 1e8, 0.015, 16e9))
        forms = [*forms_of(Habits(), 20, 5).values(), Habits(update="sharded", spare_core=True)]
        for network, habits, ranks in product(networks, forms, (4, 24)):
            with self.subTest(network=network, habits=habits, ranks=ranks):
                cluster = Cluster(ranks, 4, habits.collective)
                forecast_ms = sum(predict_split(step, habits, cluster, network).values())
                simulated_ms = Simulator(REPLAY, network).step_ms(step, habits, cluster)
                self.assertAlmostEqual(forecast_ms / simulated_ms, 1, delta=TOLERANCE)


class Results(unittest.TestCase):
    def test_the_largest_error_decides_and_the_chart_says_that_it_is_simulated(self) -> None:
        rows = [Comparison("ring", 4, 30, 40, 44), Comparison("two levels", 1024, 30, 50, 43)]
        self.assertTrue(judge(rows)[1])
        verdict, good = judge([*rows, Comparison("asynchronous", 4, 30, 50, 42)])
        self.assertIn("The largest error is 16.0%", verdict)
        self.assertFalse(good)
        self.assertIn("Simulated, not measured", draw(rows, "").document())
