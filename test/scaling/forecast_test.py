"""The forecast's arithmetic, against cases worked by hand."""

import math
import unittest
from dataclasses import replace
from typing import Any

from sweep.check import Pair, judge
from sweep.forecast import predict_split, trace_settings
from sweep.network import PAYLOAD, SEGMENT, WAVE, Cluster, Hop, Host, Network
from sweep.plans import RECORD_BYTES, Habits
from sweep.traces import Profile, Sum, make_profile, middle_of

#: 100,000 bytes a millisecond, and messages that cost a core nothing.
LINK = Network(latency_ms=0, bandwidth=8e8 / PAYLOAD, message_ms=0, core_rate=math.inf)
#: Only latency counts.
FAR = replace(LINK, latency_ms=1, bandwidth=math.inf)
RECORD_MS = RECORD_BYTES / 1e5
#: Input 1 ms, forward 9, backward 20, optimizer 4. Backward polls only when a bucket is ready.
STEP = Profile(
    ranks=1,
    examples=8,
    forward_at=1,
    backward_at=10,
    backward_ends_at=30,
    update_at=30,
    update_ms=4,
    step_ms=34,
    buckets=[],
    small_sums=[],
    tensors=1,
)
SPARE, POLLING = Habits(spare_core=True), Habits()
TWO_HOSTS = Cluster(2, 1)


def exposed(
    buckets: list[Sum],
    habits: Habits = SPARE,
    cluster: Cluster = TWO_HOSTS,
    network: Network = LINK,
    **changes: Any,
) -> float:
    profile = replace(STEP, buckets=buckets, **changes)
    return predict_split(profile, habits, cluster, network)["communication"]


def alone(hops: list[Hop], network: Network) -> float:
    host = Host(network, spare_core=False)
    host.wait(host.start(hops))
    return host.now


class Algorithms(unittest.TestCase):
    def test_a_ring_sends_a_share_in_each_of_its_rounds(self) -> None:
        hops = Cluster(4, 1).sum(200_000)
        self.assertEqual(hops, [Hop(50_000)] * 6)
        self.assertAlmostEqual(alone(hops, replace(LINK, latency_ms=2)), 6 * (0.5 + 2))

    def test_small_sums_double_unless_they_are_packed_or_told_otherwise(self) -> None:
        self.assertEqual(Cluster(8, 1).sum(65536), [Hop(65536)] + [Hop(65536, aside=True)] * 2)
        self.assertEqual(Cluster(5, 1).sum(100), [Hop(100)] + [Hop(100, aside=True)] * 2)
        self.assertEqual([len(Cluster(hosts, 1).sum(100)) for hosts in (3, 6, 7)], [2, 3, 4])
        self.assertEqual(len(Cluster(8, 1).sum(65540)), 14)
        self.assertEqual(Cluster(8, 1).sum(1600, packed=True), [Hop(100)] * 14)
        self.assertEqual(Cluster(8, 1, "shared").sum(1600), [Hop(200)] * 14)

    def test_a_link_carries_the_same_however_many_ranks_a_host_has(self) -> None:
        self.assertEqual(Cluster(16, 4).sum(160_000), [Hop(10_000, senders=4)] * 6)
        self.assertAlmostEqual(alone(Cluster(16, 4).sum(160_000), LINK), 2 * 3 / 4 * 1.6)
        self.assertEqual(Cluster(4, 4).sum(160_000) + Cluster(4, 4).sum(8), [])

    def test_one_ring_through_all_ranks_crosses_a_link_at_some_hops(self) -> None:
        self.assertAlmostEqual(alone(Cluster(8, 4, "ring").sum(80_000), FAR), 14 / 4)

    def test_that_ring_costs_the_cores_on_one_host_too(self) -> None:
        costly = replace(FAR, message_ms=2)
        self.assertAlmostEqual(alone(Cluster(4, 4, "ring").sum(80_000), costly), 6 * 2)

    def test_a_ring_of_few_elements_takes_all_its_rounds_but_leaves_the_cores_idle(self) -> None:
        host = Host(replace(FAR, message_ms=2), spare_core=False)
        flights = [host.start(Cluster(100, 1, "ring").sum(40)) for _ in range(3)]
        for flight in flights:
            host.wait(flight)
        self.assertAlmostEqual(host.now, 2 * 99 * 2, delta=1)

    def test_small_shares_are_gathered_in_few_rounds(self) -> None:
        self.assertEqual(Cluster(6, 1).gather(600), [Hop(100), Hop(200), Hop(200)])
        self.assertEqual(Cluster(6, 1).gather(600_000), [Hop(100_000)] * 5)

    def test_a_small_sum_queues_behind_the_ring_only_on_the_rings_connection(self) -> None:
        host = Host(LINK, spare_core=True)
        host.start([Hop(400_000)])
        host.wait(host.start([Hop(1000, aside=True)]))
        self.assertAlmostEqual(host.now, 2 * 0.01)
        host.wait(host.start([Hop(1000)]))
        self.assertAlmostEqual(host.now, 4 + 2 * 0.01)

    def test_segments_hide_the_latency_of_all_hops_but_the_last(self) -> None:
        hops = TWO_HOSTS.sum(6 * WAVE)
        self.assertEqual(hops, [Hop(WAVE)] * 6)
        self.assertAlmostEqual(alone(hops, replace(LINK, latency_ms=2)), 6 * WAVE / 1e5 + 2)

    def test_a_slow_core_holds_a_fast_link_back(self) -> None:
        slow = replace(LINK, bandwidth=math.inf, message_ms=0.5, core_rate=8e3 * SEGMENT)
        self.assertAlmostEqual(alone(TWO_HOSTS.sum(4 * SEGMENT), slow), 4 * (0.5 + 1))


class Steps(unittest.TestCase):
    def test_the_parts_are_the_traced_ones_and_the_steps_own_sum(self) -> None:
        split = predict_split(replace(STEP, update_at=32, step_ms=36), SPARE, Cluster(8, 1), FAR)
        self.assertEqual(split, {"input": 1, "compute": 33, "communication": 2 + 3})

    def test_an_early_bucket_hides_and_a_late_one_does_not(self) -> None:
        self.assertAlmostEqual(exposed([Sum(800_000, 12)]), RECORD_MS)
        self.assertAlmostEqual(exposed([Sum(800_000, 27)]), 5 + RECORD_MS)
        self.assertAlmostEqual(exposed([Sum(800_000, 30)]), 8 + RECORD_MS)

    def test_buckets_queue_behind_one_another(self) -> None:
        # The link is busy from 12 to 12 + 3 * 8.
        self.assertAlmostEqual(exposed([Sum(800_000, at) for at in (12, 13, 14)]), 6 + RECORD_MS)

    def test_compression_halves_the_bytes(self) -> None:
        self.assertAlmostEqual(exposed([Sum(800_000, 30)], Habits(packed=True)), 4 + RECORD_MS)

    def test_without_a_spare_core_a_ring_takes_one_hop_a_kernel(self) -> None:
        bucket, cluster = [Sum(800_000, 10)], Cluster(8, 1)
        self.assertAlmostEqual(exposed(bucket, SPARE, cluster, FAR), 3)
        # Of 14 hops, one leaves at 10 and three at the polls before 30.
        self.assertAlmostEqual(exposed(bucket, POLLING, cluster, FAR, tensors=4), 10)

    def test_without_a_spare_core_messages_delay_backward(self) -> None:
        costly = replace(LINK, bandwidth=math.inf, message_ms=1)
        self.assertAlmostEqual(exposed([Sum(100_000, 12)], SPARE, network=costly), 1)
        self.assertAlmostEqual(exposed([Sum(100_000, 12)], POLLING, network=costly), 2 + 1)

    def test_batch_norm_waits_behind_a_bucket(self) -> None:
        self.assertAlmostEqual(exposed([], network=FAR, small_sums=[Sum(8, 5), Sum(8, 15)]), 3)
        # The bucket's first hop has the link from 12 to 12.5.
        waited = exposed([Sum(100_000, 12)], small_sums=[Sum(1000, 12.25)])
        self.assertAlmostEqual(waited, 0.25 + 0.01 + RECORD_MS)

    def test_a_sharded_update_is_shorter_and_its_gather_cannot_hide(self) -> None:
        profile, habits = (
            replace(STEP, buckets=[Sum(800_000, 12)]),
            replace(SPARE, update="sharded"),
        )
        split = predict_split(profile, habits, TWO_HOSTS, LINK)
        self.assertAlmostEqual(split["compute"], 33 - 2)
        self.assertAlmostEqual(split["communication"], 4 + RECORD_MS + 8 / 1e5)

    def test_one_host_shards_a_large_update_by_itself(self) -> None:
        profile, habits = replace(STEP, buckets=[Sum(2 << 20, 12)]), Habits(update="auto")
        self.assertEqual(predict_split(profile, habits, Cluster(4, 4), LINK)["compute"], 33 - 3)
        self.assertEqual(predict_split(profile, habits, Cluster(4, 2), LINK)["compute"], 33)

    def test_local_sgd_sums_weights_and_state_once_a_round(self) -> None:
        habits = Habits.of({"sync-every": "4", "optimizer": "adamw"}, spare_core=False)
        self.assertAlmostEqual(exposed([Sum(800_000, 12)], habits), (3 * 8 + RECORD_MS) / 4)

    def test_asynchronous_rounds_wait_only_for_what_the_steps_between_do_not_hide(self) -> None:
        config = {"sync-every": "4", "staleness": "2"}
        habits = Habits.of(config, spare_core=True)
        self.assertAlmostEqual(exposed([Sum(8_000_000, 12)], habits), 0)
        # A fragment takes 50 ms of the link, and a step computes for 34.
        self.assertAlmostEqual(exposed([Sum(20_000_000, 12)], habits), 16, delta=1)
        # Two steps share a fragment's latency of 100 ms.
        far = replace(FAR, latency_ms=100)
        self.assertAlmostEqual(exposed([Sum(4000, 12)], habits, network=far), 50 - 34)
        self.assertEqual(trace_settings(config)["staleness"], 0)

    def test_an_outer_optimizer_sends_only_weights_and_is_left_out_of_the_trace(self) -> None:
        config = {"sync-every": "4", "outer-momentum": "0.9", "optimizer": "adamw"}
        self.assertEqual(Habits.of(config, spare_core=False).averaged, 1)
        self.assertIsNone(trace_settings(config)["outer-momentum"])


class Traces(unittest.TestCase):
    def test_a_profile_is_the_last_ranks_median_step_after_the_warm_up(self) -> None:
        spans = [("step", 0, 34), ("input", 0, 1), ("forward", 1, 10), ("sum", 5, 6)]
        spans += [("backward", 10, 30), ("bucket", 12, 31), ("optimizer", 31, 33)]
        events: list[dict[str, Any]] = [{"ph": "M", "name": "process_name"}]
        for step, slowness in enumerate([50, 1, 1, 3]):
            for rank, pace in enumerate([500 * slowness, 1000 * slowness]):
                events += [
                    {
                        "ph": "X",
                        "name": name,
                        "pid": rank,
                        "ts": 1e7 * step + 700 * rank + pace * begin,
                        "dur": pace * (end - begin),
                        "args": {"step": step, "bucket": 0, "bytes": 4096},
                    }
                    for name, begin, end in spans
                ]
        shapes = {"a.running_mean": [2], "b.running_mean": [6], "c.weight": [9, 9]}
        expected = replace(STEP, ranks=2, update_at=31, update_ms=2, tensors=3)
        expected = replace(expected, buckets=[Sum(4096, 12)], small_sums=[Sum(64, 5)])
        self.assertEqual(make_profile(events, 2, 8, shapes), expected)

    def test_a_trace_without_buckets_is_refused(self) -> None:
        with self.assertRaisesRegex(ValueError, "no step with buckets"):
            make_profile([{"ph": "X", "name": "step", "ts": 0, "args": {"step": 1}}], 1, 8, {})

    def test_of_several_traced_runs_the_middle_one_counts(self) -> None:
        self.assertEqual(middle_of([replace(STEP, step_ms=ms) for ms in (90, 30, 34)]), STEP)


class Check(unittest.TestCase):
    def test_each_rate_is_judged_by_the_median_of_its_errors(self) -> None:
        pairs = [Pair(2, 1e9, 50, 10, ms, 100, "") for ms in (50, 110, 114)]
        verdict, good = judge(pairs)
        self.assertRegex(verdict, r"110 +100 +\+10.0% +-50% to \+14%\n.* is 10.0%")
        self.assertTrue(good)
        verdict, good = judge([*pairs, Pair(4, 1e8, 50, 10, 84, 100, "too few cores")])
        self.assertRegex(verdict, r" is 16.0%.*\nFrom 4 hosts on they shared cores")
        self.assertFalse(good)
