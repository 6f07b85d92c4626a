"""Runs train_app: as one job, or as independent one-rank jobs at the same time."""

import json
import math
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import harmonic_mean
from tempfile import TemporaryDirectory

from .contestant import Sample, first_step_of, mpirun
from .exports import Exports
from .launch import Command, Failed, Line, find_line, run_together
from .workloads import Job, Length

# The settings of the optimizers in bench/peers.
OPTIMIZERS = {
    "adamw": "--optimizer adamw --lr 1e-4 --beta1 0.9 --beta2 0.999 --weight-decay 0.01",
    "sgd": "--optimizer sgd --lr 1e-3 --momentum 0.9 --weight-decay 0",
}
CONDITIONS = "--data synthetic --clip-norm 0 --schedule constant --checkpoint-every 0"
# With less, a job's median step may be one that had the machine to itself.
LEAST_OVERLAP = 0.5


class LacksBf16(Exception):
    """Lockstep computed in fp32 when asked for bf16, so no figure in bf16 would be true."""


def train_options(job: Job, steps: int) -> list[str]:
    """All but the model and the run's folder, whose paths may hold spaces."""
    workload = job.workload
    threads = f"--threads {job.threads}" if job.device == "cpu" else ""
    return (
        f"--device {job.device} --precision {job.precision} {threads} "
        f"--steps {steps} --batch-size {workload.batch_per_rank * job.ranks} "
        f"{CONDITIONS} {OPTIMIZERS[workload.optimizer]} {workload.our_options}"
    ).split()


def read_summary(out: Path) -> tuple[float, float]:
    try:
        summary = json.loads((out / "summary.json").read_text(encoding="utf-8"))
        return summary["median_step_ms"], max(summary["peak_rss_mib"])
    except (OSError, ValueError, KeyError) as error:
        raise Failed(f"cannot read its summary.json: {error!r}") from None


def check_precision(job: Job, output: Sequence[Line]) -> None:
    # The launcher's warnings may come before train_app's first line.
    if job.precision == "bf16" and any("computes in fp32" in line.text for line in output):
        raise LacksBf16(
            "this processor has no bf16, and Lockstep computes in fp32 on it: use --precision fp32"
        )


def overlap_of(outputs: Sequence[Sequence[Line]]) -> float:
    if len(outputs) == 1:
        return 1
    begins = [first_step_of(output) for output in outputs]
    ends = [find_line(output, "finished ").seconds for output in outputs]
    longest = max(end - begin for begin, end in zip(begins, ends, strict=True))
    shared = min(ends) - max(begins)
    return shared / longest if shared > 0 else 0


class Lockstep:
    name = "Lockstep"

    def __init__(self, train_app: Path, exports: Exports, timeout: float) -> None:
        self._train_app = train_app
        self._exports = exports
        self._timeout = timeout
        self._last_step_ms: dict[Job, float] = {}

    def absence(self) -> str | None:
        return None

    def run(self, job: Job, length: Length) -> Sample:
        """train_app counts steps, so the last run sets their number. One too short is repeated."""
        while True:
            wanted = 1e3 * length.seconds / self._last_step_ms.get(job, math.inf)
            # Its median includes step 1, which can only count against it.
            steps = 1 + max(length.steps, round(wanted))
            sample = self._run_steps(job, steps)
            self._last_step_ms[job] = sample.step_ms
            if steps * sample.step_ms >= 1e3 * length.seconds / 2:
                break
        if sample.overlap < LEAST_OVERLAP:
            raise Failed(f"the jobs overlapped by only {sample.overlap:.0%}: raise --seconds")
        return sample

    def _divide(self, job: Job) -> list[tuple[Job, int | None]]:
        """The jobs to start, each with its core if the launcher is not to choose."""
        return [(job, None)]

    def _run_steps(self, job: Job, steps: int) -> Sample:
        model = self._exports.file_of(job.model) if job.workload.imported else job.model
        with ExitStack() as stack:
            commands, outs = [], []
            for part, core in self._divide(job):
                scratch = Path(stack.enter_context(TemporaryDirectory()))
                outs.append(scratch / "run")
                program = [str(self._train_app), "--model", str(model)]
                program += [*train_options(part, steps), "--out", str(outs[-1])]
                commands.append(Command([*mpirun(part, scratch, core), *program], {}))
            outputs = run_together(commands, self._timeout)
            check_precision(job, outputs[0])
            times, peaks = zip(*map(read_summary, outs), strict=True)
        # The rates of independent jobs add up. This is the step of one job with their joint rate.
        step_ms = harmonic_mean(times)
        return Sample(
            step_ms, max(map(first_step_of, outputs)), max(peaks), {}, overlap_of(outputs)
        )


class IndependentJobs(Lockstep):
    """The ideal for a job: the same work on the same cores, with no communication or waiting."""

    name = "independent jobs"

    def _divide(self, job: Job) -> list[tuple[Job, int | None]]:
        return [(job._replace(ranks=1), core) for core in range(job.ranks)]
