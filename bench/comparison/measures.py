"""The questions that a comparison can answer."""

from collections.abc import Callable
from typing import NamedTuple

from .contestant import Sample
from .workloads import FIRST_STEP, Job, Length


class Measure(NamedTuple):
    name: str
    title: str
    # Patterns of the rivals' names.
    rivals: tuple[str, ...]
    # What the rival's figure over Lockstep's is called.
    ratio: str = "Speed-up"
    # Turns the job of the command line into this measure's.
    adapt: Callable[[Job], Job] = lambda job: job
    ends_at_first_step: bool = False

    @property
    def unit(self) -> str:
        return "s" if self.ends_at_first_step else "ms"

    def figure(self, sample: Sample) -> float:
        return sample.first_step_s if self.ends_at_first_step else sample.step_ms

    def length(self, job: Job, seconds: float) -> Length:
        if self.ends_at_first_step:
            return FIRST_STEP
        return Length(seconds, job.workload.fewest_steps, job.workload.warm_up)


MEASURES = {
    measure.name: measure
    for measure in (
        Measure("step", "A step, against the peers'", ("ddp-*", "horovod-*", "tensorflow-*")),
        Measure(
            "efficiency",
            "A step, against that of as many one-rank jobs at the same time",
            ("independent jobs",),
            ratio="Efficiency",
        ),
        Measure(
            "threads",
            "A step of one rank with a thread on each core, against PyTorch's",
            ("ddp-*",),
            adapt=lambda job: job._replace(ranks=1, threads=job.ranks),
        ),
        Measure(
            "start",
            "From mpirun to the end of step 1, against PyTorch DDP without compilation",
            ("ddp-eager", "ddp-channels-last"),
            ends_at_first_step=True,
        ),
    )
}
