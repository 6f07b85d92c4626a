"""Reads the items of a Dataset, each under generators that its key has seeded."""

import contextlib
import fcntl
import hashlib
import multiprocessing
import os
import pickle
import queue
import random
import signal
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lockstep._native import Error, InputError

# From an example's id, its epoch and the run's seed to its arrays, or to what is wrong as text.
Read = Callable[[int, int, int], list[Any] | str]

# The generators belong to the process, and the training and validation sets are read at once.
_generators = threading.Lock()


def seed_generators(index: int, epoch: int, seed: int) -> None:
    digest = hashlib.blake2b(f"{seed} {epoch} {index}".encode(), digest_size=16).digest()
    # With equal seeds, the three would draw the same numbers.
    random.seed(int.from_bytes(digest[:8]))
    np.random.seed(int.from_bytes(digest[8:12]))
    torch.default_generator.manual_seed(int.from_bytes(digest[12:]))


@contextlib.contextmanager
def generators_kept() -> Iterator[None]:
    """Afterwards, the script draws the numbers that it would have drawn anyway."""
    python, numpy, pytorch = random.getstate(), np.random.get_state(), torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        torch.set_rng_state(pytorch)


def in_this_process(read: Read) -> Read:
    """The loader's thread calls it while the step, which needs no GIL, computes."""

    def seeded(index: int, epoch: int, seed: int) -> list[Any] | str:
        with _generators:
            # It holds for the calling thread. More threads could change an example's last bits.
            torch.set_num_threads(1)
            seed_generators(index, epoch, seed)
            return read(index, epoch, seed)

    return seeded


def _reopen_files() -> None:
    """Forked processes share the position in an open file, and would read each other's items."""
    for link in list(Path("/proc/self/fd").iterdir()):
        number = int(link.name)
        if not link.is_file():
            continue
        mode = fcntl.fcntl(number, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_APPEND)
        # A log must keep its one position.
        if mode != os.O_WRONLY and number > 2:
            own = os.open(link, mode)
            os.lseek(own, os.lseek(number, 0, os.SEEK_CUR), os.SEEK_SET)
            os.dup2(own, number, inheritable=False)
            os.close(own)


def _work(read: Read, connection: Connection, parent_ends: list[Connection]) -> None:
    # A worker ends when its rank closes the pipe, so that a rank can save after a signal to both.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)
    for end in parent_ends:
        end.close()
    _reopen_files()
    torch.set_num_threads(1)
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            key = pickle.loads(connection.recv_bytes())
            seed_generators(*key)
            connection.send_bytes(pickle.dumps(read(*key), pickle.HIGHEST_PROTOCOL))


@contextlib.contextmanager
def in_workers(read: Read, count: int) -> Iterator[Read]:
    """Forks, as a DataLoader does. Each of the loader's threads waits for one worker at a time."""
    context = multiprocessing.get_context("fork")
    idle: queue.SimpleQueue[tuple[Connection, Any]] = queue.SimpleQueue()
    ends: list[Connection] = []
    workers = []

    def ask(index: int, epoch: int, seed: int) -> list[Any] | str:
        connection, worker = idle.get()
        try:
            connection.send_bytes(pickle.dumps((index, epoch, seed)))
            example: list[Any] | str = pickle.loads(connection.recv_bytes())
            return example
        except (EOFError, ConnectionError):
            worker.join(5)
            raise Error(
                f"a worker ended with code {worker.exitcode} while it read item {index}.\n"
                "To read in the rank's own process, give num_workers=0."
            ) from None
        finally:
            idle.put((connection, worker))

    try:
        for _ in range(count):
            ours, theirs = context.Pipe()
            ends.append(ours)
            worker = context.Process(target=_work, args=(read, theirs, ends), daemon=True)
            # The other threads are MPI's and the watchdog, and a worker calls neither.
            with theirs, warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                worker.start()
            workers.append(worker)
            idle.put((ours, worker))
        yield ask
    finally:
        for worker in workers:
            worker.kill()
            worker.join()
        for end in ends:
            end.close()


def in_a_worker(look: Callable[[], Any]) -> Any:
    """A Dataset may connect on its first item, and later workers must not inherit that."""

    def read(*_: int) -> list[Any] | str:
        try:
            return [look()]
        except Exception:
            return f"the first item raised an exception:\n{traceback.format_exc()}"

    with in_workers(read, 1) as ask:
        answer = ask(0, 0, 0)
    if isinstance(answer, str):
        raise InputError(answer)
    return answer[0]
