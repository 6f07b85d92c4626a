"""Replays a traced step on more ranks than there are, over a network that the user states."""

from __future__ import annotations

from dataclasses import dataclass

from .network import PAYLOAD, Cluster, Host, Network
from .plans import Habits, make_plan
from .points import Point, baseline_of, ideal
from .results import Sweep
from .traces import Profile
from .units import plural, show_bytes, show_ms, show_rate

RANKS = (4, 8, 16, 32, 64, 128, 256)


@dataclass(frozen=True)
class Premise:
    """What the user states about the cluster."""

    network: Network
    #: None stands for as many as a host had in the sweep.
    ranks_per_host: int | None


@dataclass(frozen=True)
class Prediction:
    ranks: int
    hosts: int
    batch_size: int
    step_ms: float
    examples_per_second: float
    efficiency: float
    baseline_ranks: int
    split_ms: dict[str, float]


@dataclass(frozen=True)
class Forecast:
    premise: Premise
    #: The premise in a few words.
    label: str
    assumptions: list[str]
    predictions: list[Prediction]


def trace_settings(config: dict[str, str]) -> dict[str, object]:
    """A traced run shows the plain step, whose sums the forecast then rearranges."""
    settings: dict[str, object] = {"update": "replicated", "collective": "auto"}
    if config.get("sync-every", "1") != "1":
        settings.update({"sync-every": 1, "batch-norm": "local"})
        settings.update({"outer-lr": None, "outer-momentum": None})
    if config.get("staleness", "0") != "0":
        settings.update({"staleness": 0, "batch-norm": "local"})
    return settings


def predict_split(
    profile: Profile, habits: Habits, cluster: Cluster, network: Network
) -> dict[str, float]:
    """The parts of a step. Communication includes what messages take from the computing core."""
    plan = make_plan(profile, habits, cluster.ranks, cluster.hosts)
    host = Host(network, habits.spare_core)
    flights, marks = [], []
    for action in plan.actions:
        if action.action == "compute":
            host.compute(action.ms)
        elif action.action == "start":
            flights.append(host.start(cluster.hops(action, network.segment)))
        elif action.action == "wait":
            host.wait(flights[action.number])
        else:
            marks.append(host.now)
    return plan.split(marks)


def list_assumptions(sweep: Sweep, habits: Habits, network: Network, each: int) -> list[str]:
    profile = sweep.profiles[0]
    gradient = sum(bucket.bytes for bucket in profile.buckets)
    shares = ", ".join(str(profile.examples) for profile in sweep.profiles)
    packing = ", which travel as bf16" if habits.packed else ""
    worker = (
        "A spare core does that work."
        if habits.spare_core
        else "No core is spare, so that delays backward, and sums move only between kernels."
    )
    always = [
        f"Each host has {plural(each, 'rank')} and one link of {show_rate(network.bandwidth)} each "
        f"way, {PAYLOAD:.0%} of it payload, with a latency of {show_ms(network.latency_ms)}. "
        "The switch limits nothing.",
        f"A rank computes as it did in a traced run of {plural(profile.ranks, 'rank')} on one "
        f"host, with the same examples a rank ({shares}). More ranks are no more uneven than "
        "those, and storage keeps up.",
        f"The gradient is {show_bytes(gradient)} in {plural(len(profile.buckets), 'bucket')}"
        f"{packing}. Each starts when it did in the trace, is summed as --collective "
        f"{habits.collective} does it, and queues behind earlier ones.",
        f"A message costs a core {show_ms(network.message_ms)}, and its bytes pass at "
        f"{show_rate(network.core_rate)}. {worker}",
    ]
    sometimes = {
        f"Computation waits for {plural(len(profile.small_sums), 'small sum')} a step, which queue "
        "behind the buckets. --batch-norm local avoids batch norm's.": bool(profile.small_sums),
        "Ranks share the update, and then gather the weights with no overlap.": (
            habits.update == "sharded"
        ),
        f"In place of the gradient, the weights and the optimizer's state are summed every "
        f"{habits.sync_every} steps, with no overlap.": habits.sync_every > 1
        and not habits.staleness,
        f"In place of the buckets, a sum of 1/{habits.sync_every} of that size starts after each "
        f"step, and is waited for {plural(habits.staleness, 'step')} later.": habits.staleness > 0,
        "MPI's own algorithm is taken for a ring through all ranks.": habits.collective == "mpi",
    }
    return always + [text for text, applies in sometimes.items() if applies]


def make_forecast(sweep: Sweep, points: list[Point], premise: Premise) -> Forecast | None:
    """None without a baseline or a traced run."""
    baseline = baseline_of(points)
    if not baseline or not sweep.profiles:
        return None
    habits = Habits.of(sweep.config, sweep.setup.cores_per_rank > sweep.setup.threads)
    each = premise.ranks_per_host or max(-(-p.ranks // (p.hosts or 1)) for p in points if p.counts)
    profiles = {profile.examples: profile for profile in sweep.profiles}

    predictions = []
    for ranks in RANKS:
        if profile := profiles.get(sweep.share(ranks)):
            cluster = Cluster(ranks, each, habits.collective)
            split = predict_split(profile, habits, cluster, premise.network)
            step_ms, batch_size = sum(split.values()), sweep.batch_size(ranks)
            throughput = 1e3 * batch_size / step_ms
            predictions.append(
                Prediction(
                    ranks=ranks,
                    hosts=cluster.hosts,
                    batch_size=batch_size,
                    step_ms=step_ms,
                    examples_per_second=throughput,
                    efficiency=throughput / ideal(baseline, ranks),
                    baseline_ranks=baseline.ranks,
                    split_ms=split,
                )
            )
    network = premise.network
    label = network.describe(each)
    return Forecast(premise, label, list_assumptions(sweep, habits, network, each), predictions)
