"""Makes single runs in a sweep's folder, and reads what they leave."""

from __future__ import annotations

import json
import re
import shlex
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from . import seats
from .job import Job, Refusal, read_config
from .launchers import Launcher, Slurm
from .process import ask, execute
from .results import Run
from .traces import Profile, read_profile
from .units import show_ms


def now() -> str:
    return datetime.now().astimezone().isoformat(timespec="seconds")


def claim(out: Path) -> Path:
    """Makes the folder for a sweep's runs. Of two sweeps that race for it, one fails here."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        if any(out.iterdir()):
            raise Refusal(f"{out} is not empty, and a sweep overwrites nothing.\nGive a new --out.")
        (out / "runs").mkdir()
    except OSError as error:
        raise Refusal(f"cannot make {out}: {error.strerror}.\nGive another --out.") from error
    return out.resolve() / "runs"


def find_cause(errors: str, program: str) -> str:
    """The program's own message if there is one, and else the launcher's, on one line."""
    lines = [line for line in errors.replace("\0", "").splitlines() if re.search(r"\w", line)]
    for start, line in enumerate(lines):
        if line.startswith(f"{program}: "):
            rest = lines[start + 1 :]
            lines = [line, *rest[: next((i for i, x in enumerate(rest) if x[0] != " "), None)]]
            break
    else:
        # Open MPI 5 says these whatever the cause.
        lines = [x for x in lines if not re.search("reachable pairing|signals sent by", x)]
        telling = [i for i, line in enumerate(lines) if re.search("error|signal", line, re.I)]
        lines = lines[min(telling, default=0) :][:4]
    return " ".join(" ".join(lines).split())[:500]


@dataclass(frozen=True)
class Runner:
    job: Job
    launcher: Launcher
    threads: int
    timeout_ms: float
    folder: Path

    def log(self, run: Run, stream: str) -> Path:
        return self.folder / f"{run.name}.{stream}"

    def read_log(self, run: Run, stream: str) -> str:
        return self.log(run, stream).read_text(encoding="utf-8", errors="replace")

    def launch(self, run: Run, program: list[str]) -> Run:
        """Tries the launcher's commands until one starts a rank."""
        causes = []
        for prefix in self.launcher.prefixes(run.ranks, self.timeout_ms):
            command = [*prefix, "sh", str(seats.SCRIPT), *program]
            run.command, run.started = shlex.join(command), now()
            causes.append(self.attempt(run, command, Path(program[0]).name))
            if run.seats or run.exit_code is None:
                break
        run.failure = causes[-1 if run.seats else 0]
        return run

    def attempt(self, run: Run, command: list[str], program: str) -> str:
        """Why it failed, or nothing."""
        queues = self.launcher.queues
        if queues:
            # SLURM would keep a job that can never start in its queue for ever.
            possible, answer = ask([command[0], "--test-only", *command[1:]])
            if not possible:
                return f"SLURM cannot start it: {find_cause(answer, program)}"
        logs = self.log(run, "out"), self.log(run, "err")
        run.exit_code = execute(command, *logs, self.timeout_ms, queues)
        output = self.read_log(run, "out")
        run.seats = seats.read_seats(output, isinstance(self.launcher, Slurm))
        if match := re.search(r"a rank, device (.+), collective", output):
            run.device = match[1]
        if run.exit_code is None:
            return f"no end after {show_ms(self.timeout_ms)}. Give fewer --steps or more --timeout."
        if run.exit_code != 0:
            return f"exit code {run.exit_code}: {find_cause(self.read_log(run, 'err'), program)}"
        if len(run.seats) != run.ranks:
            return f"the launcher started {len(run.seats)} ranks in place of {run.ranks}."
        return ""

    def command(self, run: Run, settings: dict[str, object]) -> list[str]:
        fixed = {"threads": self.threads, "checkpoint-every": 0, "out": self.folder / run.name}
        return self.job.command({**settings, **fixed})

    def train(self, run: Run, settings: dict[str, object]) -> Run:
        self.launch(run, self.command(run, settings))
        self.collect(run)
        return run

    def trace(self, run: Run, examples: int, settings: dict[str, object]) -> Profile | None:
        """With these examples on each rank. None if the run has failed."""
        settings = {**settings, "batch-size": examples * run.ranks}
        self.launch(run, [*self.command(run, settings), "--trace"])
        try:
            return (
                None if run.failure else read_profile(self.folder / run.name, run.ranks, examples)
            )
        except (OSError, ValueError, LookupError) as error:
            run.failure = f"cannot use its trace: {error}"
            return None
        finally:
            self.collect(run)

    def config(self, run: Run) -> dict[str, str]:
        return read_config(self.folder / run.name / "config.toml")

    def collect(self, run: Run) -> None:
        folder = self.folder / run.name
        # Weights are large, and nobody wants these.
        (folder / "model.safetensors").unlink(missing_ok=True)
        if run.failure:
            return
        try:
            run.summary = json.loads((folder / "summary.json").read_bytes())
            run.batch_size = int(self.config(run)["batch-size"])
            if run.summary["ranks"] != run.ranks or not run.throughput > 0:
                run.failure = f"its summary.json is not that of a training on {run.ranks} ranks."
        except (OSError, ValueError, LookupError, TypeError, ZeroDivisionError) as error:
            run.failure = (
                f"it left no usable results ({error}). The program must take train_app's options, "
                "and the first rank's host must share the --out folder with this one."
            )
