"""Runs a launcher under a timeout, and leaves nothing of it behind."""

from __future__ import annotations

import os
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
#: A launcher takes a few seconds to end its ranks.
GRACE_SECONDS = 20


@contextmanager
def signals_handled_by(handler: Any) -> Iterator[None]:
    """Leaves alone what is ignored, as under nohup."""
    heeded = [number for number in SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
    earlier = {number: signal.signal(number, handler) for number in heeded}
    try:
        yield
    finally:
        for number in heeded:
            signal.signal(number, earlier[number])


def end(process: subprocess.Popen[bytes]) -> None:
    """The launcher is asked first, since only it reaches the ranks of other hosts."""
    with signals_handled_by(signal.SIG_IGN):
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_SECONDS)
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def execute(
    command: list[str], out: Path, err: Path, timeout_ms: float, queues: bool
) -> int | None:
    """The exit code, or None after the timeout. A job in a queue is timed from its first output."""
    with out.open("wb") as stdout, err.open("wb") as stderr:
        # In its own session, a Ctrl-C reaches it only through us, and so only once.
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, start_new_session=True
        )
    try:
        while queues and process.poll() is None and out.stat().st_size == 0:
            time.sleep(0.1)
        return process.wait(timeout_ms / 1e3)
    except subprocess.TimeoutExpired:
        return None
    finally:
        end(process)


def ask(command: list[str]) -> tuple[bool, str]:
    """Whether a short command succeeds, and what it says."""
    try:
        answer = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=60, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return False, str(error)
    return answer.returncode == 0, (answer.stdout + answer.stderr).decode(errors="replace").strip()
