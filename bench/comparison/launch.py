"""Runs commands under a deadline, and notes when each line of their output came."""

import os
import re
import shlex
import subprocess
import time
from collections.abc import Mapping, Sequence
from concurrent import futures
from contextlib import ExitStack
from pathlib import Path
from threading import Thread
from typing import IO, NamedTuple

# How long a launcher gets to end its ranks.
GRACE_SECONDS = 5


class Failed(Exception):
    """A run gave no figure. The cause is a line for the tables, and details are for the log."""

    def __init__(self, cause: str, details: Sequence[str] = ()) -> None:
        super().__init__(cause)
        self.details = details


class Command(NamedTuple):
    words: Sequence[str | Path]
    variables: Mapping[str, str]


class Line(NamedTuple):
    # Since the start of the first command.
    seconds: float
    text: str


def find_line(output: Sequence[Line], pattern: str) -> Line:
    for line in output:
        if re.match(pattern, line.text):
            return line
    raise Failed(f"no line of its output matches {pattern}")


def find_cause(output: Sequence[Line]) -> str:
    """The launcher's own remarks come after the cause."""
    texts = [line.text.strip() for line in output if line.text.strip()]
    causes = [text for text in texts if re.search(r"^train_app:|(Error|Exception): ", text)]
    return "".join(causes[:1] or texts[-1:])[:200] or "no output"


class Running:
    def __init__(self, command: Command, start: float) -> None:
        self._words = [str(word) for word in command.words]
        try:
            self._process = subprocess.Popen(
                self._words,
                env={**os.environ, **command.variables},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
            )
        except OSError as error:
            raise Failed(f"cannot start {self._words[0]}: {error.strerror}") from None
        self._output: futures.Future[list[Line]] = futures.Future()
        # A daemon, since an orphan may hold the pipe open for ever.
        Thread(target=self._read, args=(self._process.stdout, start), daemon=True).start()

    def _read(self, stream: IO[str], start: float) -> None:
        with stream:
            lines = [Line(time.monotonic() - start, text.rstrip()) for text in stream]
        self._output.set_result(lines)

    def finish(self, deadline: float) -> list[Line]:
        # This wait sleeps. One for the process would poll, on a core that is being measured.
        output = self._output.result(max(0, deadline - time.monotonic()))
        if status := self._process.wait(GRACE_SECONDS):
            details = [f"$ {shlex.join(self._words)}", *(line.text for line in output[-40:])]
            raise Failed(f"exit code {status}: {find_cause(output)}", details)
        return output

    def stop(self) -> None:
        self._process.terminate()
        try:
            self._process.wait(GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


def run_together(commands: Sequence[Command], timeout: float) -> list[list[Line]]:
    """Each command's output. None of them runs on after a failure or an interruption."""
    start = time.monotonic()
    with ExitStack() as stack:
        running = []
        for command in commands:
            running.append(Running(command, start))
            stack.callback(running[-1].stop)
        try:
            return [each.finish(start + timeout) for each in running]
        except (futures.TimeoutError, subprocess.TimeoutExpired):
            raise Failed(f"stopped after {timeout:g} s, which --timeout sets") from None
