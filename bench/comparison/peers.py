"""Runs the programs in bench/peers, in each of the ways that may be a peer's fastest."""

import json
import os
import socket
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from .contestant import Sample, first_step_of, mpirun
from .environment import PROGRAMS, Environment
from .launch import Command, Failed, find_line, run_together
from .workloads import Job, Length


class Variant(NamedTuple):
    name: str
    framework: str
    options: tuple[str, ...] = ()
    variables: Mapping[str, str] = {}

    def suits(self, job: Job) -> bool:
        if self.options == ("--channels-last",) and not job.workload.convolutional:
            return False
        if self.framework == "tensorflow" and job.precision != "fp32":
            return False
        return self.framework == "torch" or (job.device == "cpu" and not job.workload.imported)

    def environment_for(self, job: Job) -> str:
        return "imported" if job.workload.imported else self.framework


VARIANTS = (
    Variant("ddp-eager", "torch"),
    Variant("ddp-channels-last", "torch", ("--channels-last",)),
    Variant("ddp-compiled", "torch", ("--compile", "--channels-last")),
    Variant("horovod-eager", "horovod"),
    Variant("horovod-channels-last", "horovod", ("--channels-last",)),
    Variant("tensorflow-eigen", "tensorflow", (), {"TF_ENABLE_ONEDNN_OPTS": "0"}),
    Variant("tensorflow-onednn", "tensorflow", (), {"TF_ENABLE_ONEDNN_OPTS": "1"}),
    Variant("tensorflow-xla", "tensorflow", ("--xla",)),
)


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


class Peer:
    def __init__(self, variant: Variant, environment: Environment, timeout: float) -> None:
        self.name = variant.name
        self.variant = variant
        self._environment = environment
        self._timeout = timeout

    def absence(self) -> str | None:
        return self._environment.absence()

    def run(self, job: Job, length: Length) -> Sample:
        with TemporaryDirectory() as scratch:
            words, variables = self._launch(job, Path(scratch))
            threads = {"OMP_NUM_THREADS": str(job.threads)}
            command = Command(
                [*words, *self._options(job, length)],
                {**variables, **threads, **self.variant.variables},
            )
            [output] = run_together([command], self._timeout)
        try:
            report = json.loads(find_line(output, r'\{"').text)
            step_ms, peak_mib = report["median_step_ms"], report["peak_rss_mib"]
            parameters, versions = report["parameters"], report["versions"]
        except (ValueError, KeyError) as error:
            raise Failed(f"cannot read its report: {error!r}") from None
        padding = job.workload.padding if "--compile" in self.variant.options else 0
        if parameters != (expected := job.workload.parameters + padding):
            raise Failed(f"it has {parameters:,} parameters, not {expected:,}")
        return Sample(step_ms, first_step_of(output), peak_mib, versions)

    def _launch(self, job: Job, scratch: Path) -> Command:
        """The command up to the workload's options. Ranks talk through memory or loopback."""
        environment = self._environment
        words: list[str | Path] = [*mpirun(job, scratch), environment.python]
        match self.variant.framework:
            case "torch":
                words += [PROGRAMS / "ddp_step.py", "--device", job.device]
                words += ["--precision", job.precision]
                cache = os.getenv(
                    "TORCHINDUCTOR_CACHE_DIR", str(environment.envs / "compile-cache")
                )
                variables = {
                    "RENDEZVOUS": f"file://{scratch}/ranks",
                    "TORCHINDUCTOR_CACHE_DIR": cache,
                }
            case "horovod":  # It is built with MPICH.
                words = [environment.bin / "mpiexec", "-launcher", "fork", "-iface", "lo"]
                words += ["-np", str(job.ranks), "-bind-to", f"core:{job.threads}"]
                words += [environment.python, PROGRAMS / "horovod_step.py"]
                words += ["--precision", job.precision]
                variables = {"FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo", "UCX_TLS": "self,sm"}
            case _:
                words += [PROGRAMS / "tensorflow_step.py"]
                ports = " ".join(map(str, free_ports(job.ranks)))
                variables = {"WORKER_PORTS": ports, "NO_GCE_CHECK": "true"}
        return Command(words, variables)

    def _options(self, job: Job, length: Length) -> list[str]:
        workload = job.workload
        own = [o for o in self.variant.options if workload.convolutional or o != "--channels-last"]
        return [
            *f"{job.model} --batch-per-rank {workload.batch_per_rank}".split(),
            *f"--optimizer {workload.optimizer} --threads {job.threads}".split(),
            *f"--warm-up {length.warm_up} --steps {length.steps}".split(),
            *("--seconds", str(length.seconds)),
            *own,
        ]
