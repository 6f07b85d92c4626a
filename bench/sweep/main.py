"""bench/scaling, from its command line to its exit code."""

from __future__ import annotations

import json
import os
import platform
import shlex
import shutil
import signal
import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

from . import options as command_line
from .campaign import Campaign
from .findings import Findings
from .job import Job, Refusal
from .launchers import ROOT
from .outputs import FORMAT_VERSION, write_all, write_json
from .process import ask, signals_handled_by
from .results import Setup, Sweep
from .runner import Runner, claim, now

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130
#: The variables that steer MPI, its fabrics and the GPUs.
STEERING = ("OMPI_MCA_", "PRTE_MCA_", "UCX_", "FI_", "NCCL_", "OMP_", "CUDA_VISIBLE_DEVICES")


def find_versions(program: Path, launcher: str) -> dict[str, str]:
    questions = {
        "program": [str(program), "--version"],
        "checkout": ["git", "-C", str(ROOT), "describe", "--always", "--dirty"],
        "MPI": ["mpirun", "--version"],
        **({"SLURM": ["srun", "--version"]} if launcher == "slurm" else {}),
    }
    answers = {name: ask(question) for name, question in questions.items()}
    return {
        **{name: text.partition("\n")[0] for name, (known, text) in answers.items() if known},
        "Python": platform.python_version(),
    }


def finish(sweep: Sweep, options: Namespace, out: Path) -> None:
    findings = Findings.of(sweep, command_line.make_premise(options, sweep.setup.rate))
    write_all(findings, out)
    print(f"\n{findings.as_text()}\nThe report is {out / 'report.html'}")


def read_sweep(folder: Path) -> Sweep:
    """It must have a traced run."""
    path = folder / "scaling.json"
    try:
        data = json.loads(path.read_bytes())
        if data["format_version"] != FORMAT_VERSION:
            raise ValueError(f"its format_version is not {FORMAT_VERSION}")
        sweep = Sweep.from_json(data)
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise Refusal(f"cannot read {path}: {error}.\nGive a sweep's folder.") from error
    if not sweep.profiles:
        raise Refusal(f"{folder} has no traced run to forecast from.\nRun a new sweep.")
    return sweep


def forecast_anew(options: Namespace, job_words: list[str]) -> int:
    if job_words:
        raise Refusal("--from runs nothing, so it takes no job.\nLeave out what follows the --.")
    sweep = read_sweep(options.earlier)
    out = command_line.out_folder(options, "scaling")
    claimed = claim(out)
    finish(sweep, options, out)
    claimed.rmdir()
    return 0


def run_stages(campaign: Campaign, options: Namespace) -> None:
    if not campaign.try_out():
        return
    campaign.measure(options.run_time)
    try:
        program = command_line.find_allreduce(options, campaign.runner.job.program)
        campaign.measure_bandwidth(program)
    except Refusal as missing:
        campaign.sweep.gaps.append("No bus bandwidth: " + " ".join(str(missing).split("\n")))
    if not options.no_forecast:
        campaign.trace(options.run_time)


def run_sweep(words: list[str]) -> int:
    options, job_words = command_line.parse(command_line.make_parser(), words)
    if options.earlier:
        return forecast_anew(options, job_words)
    job = Job.parse(command_line.find_trainer(options), job_words)
    if options.allreduce:
        command_line.find_allreduce(options, job.program)
    cores = options.cores_per_rank or job.threads or 1
    if job.threads > cores:
        raise Refusal(f"the job has {job.threads} threads a rank, and --cores-per-rank is {cores}.")
    launcher = command_line.make_launcher(options, cores)
    setup = Setup(
        mode=options.mode,
        ranks=options.ranks,
        launcher=options.launcher,
        repeats=options.repeats,
        cores_per_rank=cores,
        threads=job.threads or cores,
        rate=options.rate,
        command=shlex.join([sys.argv[0], *words]),
        directory=str(Path.cwd()),
        started=now(),
        versions=find_versions(job.program, options.launcher),
        environment={k: v for k, v in sorted(os.environ.items()) if k.startswith(STEERING)},
        most_load=options.most_load,
    )
    out = command_line.out_folder(options, "scaling")
    sweep = Sweep(setup)
    runner = Runner(job, launcher, setup.threads, options.timeout, claim(out))
    campaign = Campaign(sweep, runner, save=lambda: write_json(Findings.of(sweep, None), out))
    if launcher.queues:
        print("Each run is a job that waits in SLURM's queue. In an allocation, none would.")
    try:
        run_stages(campaign, options)
        status = FAILED if any(run.failure for run in sweep.runs) else 0
    except KeyboardInterrupt:
        sweep.gaps.append("The sweep was interrupted. This is what it had measured.")
        status = INTERRUPTED
    with signals_handled_by(signal.SIG_IGN):
        if status == FAILED and all(run.exit_code == BAD_INPUT for run in sweep.runs):
            # Only our own files are here, and the mended command should find the folder free.
            shutil.rmtree(runner.folder)
            (out / "scaling.json").unlink()
            raise Refusal(f"the job was refused, with {sweep.runs[0].failure}")
        finish(sweep, options, out)
    return status


def guarded(name: str, work: Callable[[], int]) -> int:
    """Turns errors and signals into a message and an exit code."""
    # A path need not be text in this terminal's encoding.
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        with signals_handled_by(signal.default_int_handler):
            return work()
    except (Refusal, OSError) as error:
        print(f"{name}: {error}".replace("\n", "\n" + " " * (len(name) + 2)), file=sys.stderr)
        return BAD_INPUT if isinstance(error, Refusal) else FAILED
    except KeyboardInterrupt:
        return INTERRUPTED


def main(words: list[str]) -> int:
    return guarded("scaling", lambda: run_sweep(words))
