"""Runs commands under deadlines, logs them, and keeps the score."""

import ctypes
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

ROOT = Path(__file__).resolve().parents[2]
# How long mpirun gets to end its ranks, which lie outside its process group.
GRACE_SECONDS = 4
# This leaves time to end a process within ten minutes.
PART_SECONDS = 570
# Each takes a gigabyte or two of the GPU's memory, and spends most of its time on the host.
MOST_PROCESSES = 6
# The log keeps this many characters from each end of a command's output.
KEPT_OUTPUT = 16_000
PR_SET_PDEATHSIG = 1

Verdict = Literal["passed", "failed", "skipped", "not run"]
Command = Sequence[str | Path]


class Options(NamedTuple):
    parts: list[str]
    doctor_words: list[str]
    device: str
    # An empty list stands for all.
    models: list[str]
    build: Path
    out: Path
    python: str
    patience: float


class Failed(Exception):
    """Ends a check as a failure."""

    verdict: Verdict = "failed"


class Skipped(Exception):
    """Ends a check that this host cannot run."""

    verdict: Verdict = "skipped"


class NotRun(Exception):
    """Ends a check for which its part had no time left."""

    verdict: Verdict = "not run"


class Result(NamedTuple):
    part: str
    check: str
    verdict: Verdict
    detail: str


class Finished(NamedTuple):
    status: int
    output: str

    def require_success(self) -> str:
        if self.status != 0:
            lines = [line.strip() for line in self.output.splitlines() if line.strip()]
            # The remarks of mpirun and Catch2 come after the cause.
            ours = [line for line in lines if line.startswith("train_app:") or "FAILED:" in line]
            raise Failed(f"exit code {self.status}: {''.join(ours[:1] or lines[-1:])[:200]}")
        return self.output


def stop(process: subprocess.Popen[bytes]) -> None:
    for ending in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, ending)
            process.wait(GRACE_SECONDS)


def shortened(output: str) -> str:
    if len(output) <= 2 * KEPT_OUTPUT:
        return output
    return f"{output[:KEPT_OUTPUT]}\n[the middle is left out]\n{output[-KEPT_OUTPUT:]}"


class Harness:
    def __init__(self, options: Options, scratch: Path) -> None:
        self.options = options
        self.scratch = scratch
        self.on_gpu = options.device == "cuda"
        self.results: list[Result] = []
        self._part = ""
        self._start = self._deadline = time.monotonic()
        self._lock = threading.RLock()
        self._heading = f"{time.strftime('%Y-%m-%d %H:%M:%S')} $ {shlex.join(sys.argv)}"
        self.note(self._heading)

    def wants(self, model: str) -> bool:
        return not self.options.models or model in self.options.models

    def count(self, verdict: Verdict) -> int:
        return sum(result.verdict == verdict for result in self.results)

    def begin_part(self, name: str) -> None:
        """Its checks share one deadline. That of a lone part includes opening the device."""
        self._part = name
        start = self._start if len(self.options.parts) == 1 else time.monotonic()
        self._deadline = start + PART_SECONDS * self.options.patience
        self.note(f"== {name}")
        print(f"== {name}", flush=True)

    def note(self, text: str, file: str = "log.txt") -> None:
        """Appends, since the parts may be run one by one into the same folder."""
        with self._lock, (self.options.out / file).open("a", encoding="utf-8") as log:
            print(text, file=log)

    def record(self, check: str, verdict: Verdict, detail: str) -> None:
        line = f"{verdict}: {check}" + (f": {detail}" if detail else "")
        with self._lock:
            self.results.append(Result(self._part, check, verdict, detail))
            self.note(f"{line}\n")
            print(line, flush=True)

    def check(self, name: str, body: Callable[[], str]) -> Verdict:
        """Counts `body` as one check. It returns what it found, or raises."""
        verdict: Verdict
        try:
            verdict, detail = "passed", body()
        except (Failed, Skipped, NotRun) as reason:
            verdict, detail = reason.verdict, str(reason)
        except Exception as error:  # A missing or garbled file must not end the other checks.
            self.note(traceback.format_exc())
            verdict, detail = "failed", f"{type(error).__name__}: {error}"
        self.record(name, verdict, detail)
        return verdict

    def check_all(self, bodies: Mapping[str, Callable[[], str]]) -> list[Verdict]:
        """Runs checks side by side, so that one that hangs holds up no other."""
        with ThreadPoolExecutor(min(MOST_PROCESSES, len(os.sched_getaffinity(0)))) as pool:
            try:
                return list(pool.map(self.check, bodies, bodies.values()))
            except KeyboardInterrupt:
                self._deadline = time.monotonic()
                pool.shutdown(cancel_futures=True)
                raise

    def run(self, command: Command, seconds: float) -> Finished:
        """Fails after `seconds`, so that one hang leaves time for the part's other checks."""
        start = time.monotonic()
        if start >= self._deadline:
            raise NotRun("this part's time is used up: raise --patience")
        end = start + seconds * self.options.patience
        # A file, unlike a pipe, does not make us wait for a child's orphans.
        with tempfile.TemporaryFile(dir=self.scratch) as log:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                # If we are killed, a process that hangs must not keep the GPU.
                preexec_fn=partial(ctypes.CDLL(None).prctl, PR_SET_PDEATHSIG, signal.SIGKILL),
            )
            try:
                while process.poll() is None and time.monotonic() < min(end, self._deadline):
                    time.sleep(0.01)
            finally:
                status, took = process.returncode, time.monotonic() - start
                if status is None:
                    stop(process)
                log.seek(0)
                output = log.read().decode(errors="replace")
                ending = "stopped" if status is None else f"exit code {status}"
                line = shlex.join(map(str, command))
                self.note(f"$ {line}\n{shortened(output)}[{ending}, {took:.1f} s]")
        if status is None and self._deadline < end:
            raise NotRun(f"this part's time ended after {took:.0f} s of it: raise --patience")
        if status is None:
            raise Failed(f"stopped after {took:.0f} s")
        return Finished(status, output)

    def summarize(self) -> int:
        """Saves the table, prints its failures and its end, and returns the exit code."""
        rows = [("Part", "Check", "Result", "Detail"), *self.results]
        widths = [max(len(row[column]) for row in rows) for column in range(3)]
        table = ["  ".join(map(str.ljust, row, [*widths, 0])).rstrip() for row in rows]
        end = ["", f"The results are in {self.options.out}: summary.txt, report.txt and log.txt."]
        if not self.on_gpu:
            end.append("This was a rehearsal on the CPU. It says nothing about a GPU.")
        counts = Counter[str](result.verdict for result in self.results)
        score = "{passed} passed, {failed} failed, {skipped} skipped".format_map(counts)
        end.append(score + (f", {counts['not run']} not run" if counts["not run"] else ""))
        failures = [line for line, row in zip(table, rows, strict=True) if row[2] == "failed"]
        print("", *failures, *end, sep="\n")
        self.note("\n".join([self._heading, *table, *end, ""]), "summary.txt")
        return 1 if counts["failed"] or counts["not run"] else 0
