"""What a rank does in a step: the kernels that it runs, and the collectives that it starts and
waits for. The forecast and the replay in SimGrid both follow these plans."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from .traces import Profile

#: The counts, flags and losses that each step sums after backward.
RECORD_BYTES = 320
#: As in src/step/gradient_sync.cpp, where `--update auto` shards on the CPUs of one host.
FEWEST_SHARDED_BYTES = 4 << 19
#: Asynchronous rounds have a fragment for each step, up to this many.
MOST_FRAGMENTS = 256
STATE_ARRAYS = {"sgd": 1, "lars": 1, "adamw": 2, "lamb": 2}


@dataclass(frozen=True)
class Habits:
    """The options that shape a job's traffic."""

    collective: str = "auto"
    packed: bool = False
    update: str = "replicated"
    sync_every: int = 1
    staleness: int = 0
    #: The arrays of the weights' size that --sync-every averages, unless it is asynchronous.
    averaged: int = 1
    spare_core: bool = False

    @staticmethod
    def of(config: dict[str, str], spare_core: bool) -> Habits:
        # An outer optimizer leaves the inner one's state at home.
        has_outer = "outer-lr" in config or "outer-momentum" in config
        return Habits(
            collective=config.get("collective", "auto"),
            packed=config.get("compress") == "bf16",
            update=config.get("update", "auto"),
            sync_every=int(config.get("sync-every", 1)),
            staleness=int(config.get("staleness", 0)),
            averaged=1 if has_outer else 1 + STATE_ARRAYS.get(config.get("optimizer", ""), 1),
            spare_core=spare_core,
        )


@dataclass(frozen=True)
class Action:
    #: "compute" runs a kernel and polls, "start" and "wait" are a collective's, and "mark" notes
    #: the time.
    action: str
    ms: float = 0
    kind: str = ""
    bytes: int = 0
    packed: bool = False
    #: Of the collective to wait for. They count from 0, in the order of their starts.
    number: int = 0


@dataclass
class Plan:
    """It has two marks. All time between them that is not computation is communication."""

    input_ms: float
    compute_ms: float
    #: What a step's sums took within the traced host.
    within_host_ms: float
    #: How many steps lie between the marks.
    steps: int = 1
    actions: list[Action] = field(default_factory=list)
    started: int = 0

    def compute(self, ms: float, kernels: int = 1) -> None:
        self.actions += [Action("compute", ms / kernels)] * kernels

    def start(self, size: float, kind: str = "all_reduce", packed: bool = False) -> int:
        self.actions.append(Action("start", kind=kind, bytes=round(size), packed=packed))
        self.started += 1
        return self.started - 1

    def wait(self, *numbers: int) -> None:
        self.actions += [Action("wait", number=number) for number in numbers]

    def mark(self) -> None:
        self.actions.append(Action("mark"))

    def split(self, marks_ms: list[float]) -> dict[str, float]:
        """The parts of a step, given when the marks were passed."""
        first, last = (i for i, action in enumerate(self.actions) if action.action == "mark")
        computed = sum(action.ms for action in self.actions[first:last])
        exposed = max(marks_ms[1] - marks_ms[0] - computed, 0) / self.steps + self.within_host_ms
        return {"input": self.input_ms, "compute": self.compute_ms, "communication": exposed}


def add_synchronous_step(plan: Plan, profile: Profile, habits: Habits) -> None:
    """Forward and backward, until all sums have ended."""
    kernel_ms = (profile.backward_ends_at - profile.backward_at) / profile.tensors
    events = [(profile.backward_at + n * kernel_ms, "poll", 0) for n in range(1, profile.tensors)]
    events += [(bucket.at, "bucket", bucket.bytes) for bucket in profile.buckets]
    events += [(small.at, "small", small.bytes) for small in profile.small_sums]

    reduction = "reduce_scatter" if habits.update == "sharded" else "all_reduce"
    buckets, computed = [], 0.0
    for at, kind, size in sorted(events, key=lambda event: event[0]):
        plan.compute(at - computed)
        computed = at
        if kind == "bucket":
            buckets.append(plan.start(size, reduction, habits.packed))
        elif kind == "small":
            plan.wait(plan.start(size))
    plan.compute(max(profile.backward_ends_at - computed, 0))
    plan.wait(plan.start(RECORD_BYTES), *buckets)


def add_asynchronous_steps(plan: Plan, profile: Profile, habits: Habits, weights: int) -> None:
    """After each step a fragment departs, and the one of `staleness` steps before lands. The steps
    before the first mark fill the pipeline."""
    period, late = habits.sync_every, habits.staleness
    fragments = min(period, MOST_FRAGMENTS)
    plan.steps = 2 * max(late, math.ceil(period / fragments))
    backward_ms = profile.backward_ends_at - profile.backward_at
    under_way: list[list[int]] = []
    for step in range(late + 1 + plan.steps):
        # A layer has about two tensors, one kernel in forward and two in backward.
        plan.compute(profile.backward_at, max(profile.tensors // 2, 1))
        plan.compute(backward_ms, profile.tensors)
        plan.compute(profile.step_ms - profile.update_at)
        if step >= late:
            plan.wait(*under_way[step - late])
        under_way.append([plan.start(RECORD_BYTES)])
        if (step + 1) * fragments // period > step * fragments // period:
            under_way[step].append(plan.start(weights / fragments, packed=habits.packed))
        if step in (late, late + plan.steps):
            plan.mark()


def make_plan(profile: Profile, habits: Habits, ranks: int, hosts: int) -> Plan:
    gradient = sum(bucket.bytes for bucket in profile.buckets)
    within_host = profile.update_at - profile.backward_ends_at
    plan = Plan(profile.forward_at, profile.step_ms - profile.forward_at - within_host, within_host)
    if habits.staleness > 0:
        plan.within_host_ms /= habits.sync_every
        add_asynchronous_steps(plan, profile, habits, gradient)
        return plan

    plan.mark()
    if habits.sync_every > 1:
        plan.steps = habits.sync_every
        plan.within_host_ms *= habits.averaged / habits.sync_every
        plan.wait(plan.start(RECORD_BYTES))
        plan.wait(*[plan.start(gradient) for _ in range(habits.averaged)])
    else:
        add_synchronous_step(plan, profile, habits)
        shards_by_itself = hosts == 1 and gradient >= FEWEST_SHARDED_BYTES
        if habits.update == "sharded" or (habits.update == "auto" and shards_by_itself):
            plan.compute_ms -= profile.update_ms * (1 - 1 / ranks)
            plan.wait(plan.start(8 * profile.tensors))
            plan.wait(*[plan.start(bucket.bytes, "all_gather") for bucket in profile.buckets])
    plan.mark()
    return plan
