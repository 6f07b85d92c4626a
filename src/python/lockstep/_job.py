"""The ranks of this process's job: joining them, sharing objects, and leaving."""

import atexit
import contextlib
import functools
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

from lockstep._native import Communicator, Error, InputError, Reduction

T = TypeVar("T")

# In the order in which they were opened, which is the same on all of their ranks.
_open: dict[Communicator, Callable[[], None]] = {}
# A call on these has failed, perhaps on this rank alone, so they serve only to abort the job.
_abandoned: list[Communicator] = []
_process = os.getpid()


def keep(communicator: Communicator, before_closing: Callable[[], None] = lambda: None) -> None:
    """Closes the communicator at exit, if it is still open then."""
    _open[communicator] = before_closing


def close(communicator: Communicator) -> None:
    _open.pop(communicator)()
    communicator.finalize()


def _set_nccl_default() -> None:
    """The library sets it only if it starts MPI, and would do so while Python's threads run."""
    os.environ.setdefault("NCCL_GRAPH_REGISTER", "0")


@functools.cache
def world() -> Communicator:
    """All ranks that mpirun or srun launched. MPI starts now, unless mpi4py has started it."""
    _set_nccl_default()
    communicator = Communicator.world()
    keep(communicator)
    return communicator


def rank() -> int:
    """This process's rank, from 0. Like `size`, it joins the job, so all ranks must call it."""
    return world().rank


def size() -> int:
    """The number of ranks that mpirun or srun launched, or 1."""
    return world().size


@contextlib.contextmanager
def joined(comm: Any) -> Iterator[Communicator]:
    """The ranks of an mpi4py communicator, or for None the world."""
    if comm is None:
        yield world()
        return
    if not hasattr(comm, "py2f"):
        raise TypeError(f"comm must be a communicator of mpi4py, and is a {type(comm).__name__}")
    _set_nccl_default()
    communicator = Communicator.of_handle(comm.py2f())
    try:
        yield communicator
    except BaseException:
        _abandoned[:] = [communicator]
        raise
    communicator.finalize()


def broadcast_object(communicator: Communicator, value: T) -> T:
    is_root = communicator.rank == 0
    data = bytearray(pickle.dumps(value) if is_root and communicator.size > 1 else b"")
    length = bytearray(len(data).to_bytes(8))
    communicator.broadcast(length, 0)
    if not is_root:
        data = bytearray(int.from_bytes(length))
    communicator.broadcast(data, 0)
    return value if is_root else pickle.loads(data)


def on_any_rank(communicator: Communicator, holds: bool) -> bool:
    flag = bytearray([holds])
    communicator.all_reduce(flag, "u8", Reduction.max)
    return bool(flag[0])


def on_rank_zero(communicator: Communicator, work: Callable[[], T]) -> T:
    """Returns rank 0's result on all ranks. If it raises, they all do."""
    outcome: Any = None
    try:
        if communicator.rank == 0:
            outcome = None, work()
    except Exception as error:
        # Not every exception can be pickled.
        text = str(error) if isinstance(error, Error) else f"rank 0 raised {error!r}"
        broadcast_object(communicator, (text, isinstance(error, InputError)))
        raise
    failure, result = broadcast_object(communicator, outcome)
    if failure is not None:
        raise (InputError if result else Error)(failure)
    return cast(T, result)


@atexit.register
def _leave() -> None:
    """After an uncaught exception it ends the job, since other ranks may wait for this one."""
    if os.getpid() != _process:
        return
    error = getattr(sys, "last_value", None)
    for communicator in [*_open, *_abandoned]:
        if error is not None and communicator.size > 1:
            sys.stdout.flush()
            sys.stderr.flush()
            code = 2 if isinstance(error, InputError) else 1
            communicator.abort(code, f"the script raised {type(error).__name__}")
    while _open:
        close(next(reversed(_open)))
