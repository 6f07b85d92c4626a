"""The back end `lockstep` of torch.distributed."""

import functools
import queue
import sys
import threading
from collections.abc import Callable
from datetime import timedelta
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch import Tensor

from lockstep import _job
from lockstep._native import Communicator, InputError, Reduction
from lockstep._plugin import is_launched_by_mpi

# Within a host, less than this is done sooner than a thread is woken for it.
SMALL_BYTES = 4 << 20

DTYPES = {
    torch.float32: "f32",
    torch.float64: "f64",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.uint8: "u8",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
}
REDUCTIONS = {
    "SUM": Reduction.sum,
    "AVG": Reduction.mean,
    "MIN": Reduction.min,
    "MAX": Reduction.max,
}
# Other reductions, and other types, gather all ranks' tensors and combine them in the ranks' order.
FOLDS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "SUM": torch.add,
    "MIN": torch.minimum,
    "MAX": torch.maximum,
    "PRODUCT": torch.mul,
    "BAND": torch.bitwise_and,
    "BOR": torch.bitwise_or,
    "BXOR": torch.bitwise_xor,
}


def bytes_of(tensor: Tensor) -> Any:
    """The memory of a contiguous tensor, as a buffer."""
    flat = tensor.detach().as_strided((tensor.numel(),), (1,))
    return flat.view(torch.uint8).numpy()


def in_place(tensor: Tensor, change: Callable[[Tensor], None]) -> None:
    dense = tensor.detach().contiguous()
    change(dense)
    if not tensor.is_contiguous():
        tensor.detach().copy_(dense)


def fill(target: Tensor, values: Tensor) -> None:
    target.detach().copy_(values.reshape(target.shape))


def name_of(options: Any) -> str:
    """Takes a collective's options, or a ReduceOp alone."""
    operation = getattr(options, "reduceOp", options)
    return str(getattr(operation, "op", operation).name)


class Work(dist.Work):
    def __init__(self, job: Callable[[], None], results: list[Tensor]) -> None:
        super().__init__()
        self._job = job
        self._results = results
        self._future: Any = torch.futures.Future()

    def run(self) -> None:
        try:
            self._job()
        except Exception as error:
            self._future.set_exception(error)
        else:
            self._future.set_result(self._results)

    def wait(self, timeout: timedelta | None = None) -> bool:
        self._future.wait()
        return True

    def is_completed(self) -> bool:
        return bool(self._future.done())

    def get_future(self) -> Any:
        return self._future

    def result(self) -> list[Tensor]:
        return self._results


class Group(dist.ProcessGroup):
    """Runs collectives in the order of their calls: small ones at once, and others on a thread."""

    def __init__(self, communicator: Communicator) -> None:
        super().__init__(communicator.rank, communicator.size)
        self._communicator = communicator
        self._rank, self._size = communicator.rank, communicator.size
        self._small_bytes = SMALL_BYTES if len(set(communicator.hosts)) == 1 else 0
        self._name = self._description = ""
        self._queue: queue.Queue[Work | None] = queue.Queue()
        self._thread = threading.Thread(target=_serve, args=[self._queue], daemon=True)
        self._thread.start()
        _job.keep(communicator, before_closing=self._queue.join)

    def _start(self, job: Callable[[], None], results: list[Tensor], size: int = 0) -> Work:
        """`size` counts the bytes of the collective, and is the same on all ranks."""
        for tensor in results:
            if tensor.is_sparse or not tensor.is_cpu:
                raise InputError("the back end lockstep takes only dense tensors on the CPU")
        work = Work(job, results)
        is_quick = size <= self._small_bytes and self._queue.unfinished_tasks == 0
        # A callback of a future runs on the thread, and may wait for a collective of its own.
        if is_quick or threading.current_thread() is self._thread:
            work.run()
        else:
            self._queue.put(work)
        return work

    # --- Blocking collectives

    def _all_reduce(self, tensor: Tensor, operation: str) -> None:
        if operation in REDUCTIONS and tensor.dtype in DTYPES:
            how = DTYPES[tensor.dtype], REDUCTIONS[operation]
            in_place(tensor, lambda dense: self._communicator.all_reduce(bytes_of(dense), *how))
        elif operation in FOLDS:
            fill(tensor, functools.reduce(FOLDS[operation], self._all_gather(tensor)))
        else:
            raise InputError(f"the back end lockstep has no {operation} of {tensor.dtype}")

    def _all_gather(self, own: Tensor, counts: list[int] | None = None) -> list[Tensor]:
        counts = counts or [own.numel()] * self._size
        whole = own.new_empty(sum(counts))
        parts = list(whole.split(counts))
        fill(parts[self._rank], own.detach())
        self._communicator.all_gather(bytes_of(whole), [part.nbytes for part in parts])
        return parts

    def _broadcast(self, tensor: Tensor, root: int) -> None:
        in_place(tensor, lambda dense: self._communicator.broadcast(bytes_of(dense), root))

    def _reduce_scatter(self, output: Tensor, inputs: list[Tensor], operation: str) -> None:
        whole = torch.cat([part.detach().flatten() for part in inputs])
        counts = [part.numel() for part in inputs]
        if len(set(counts)) == 1 and operation in REDUCTIONS and whole.dtype in DTYPES:
            how = DTYPES[whole.dtype], REDUCTIONS[operation]
            self._communicator.reduce_scatter(bytes_of(whole), *how)
        else:
            self._all_reduce(whole, operation)
        fill(output, whole.split(counts)[self._rank])

    def _scatter(self, output: Tensor, inputs: list[Tensor], root: int) -> None:
        """The communicator sends to no single rank, so all get all parts."""
        counts = torch.cat(self._all_gather(torch.tensor([output.numel()]))).tolist()
        whole = output.new_empty(sum(counts))
        if self._rank == root:
            fill(whole, torch.cat([part.detach().flatten() for part in inputs]))
        self._broadcast(whole, root)
        fill(output, whole.split(counts)[self._rank])

    def _parts(self, whole: Tensor, part: Tensor) -> list[Tensor]:
        if whole.numel() != part.numel() * self._size or whole.dtype != part.dtype:
            raise InputError(
                f"{self._size} ranks with {part.numel()} elements of {part.dtype} each do not make "
                f"{whole.numel()} of {whole.dtype}"
            )
        return list(whole.detach().reshape(self._size, part.numel()))

    # --- The interface of ProcessGroup

    def allreduce(self, tensors: list[Tensor] | Tensor, opts: Any = dist.ReduceOp.SUM) -> Work:
        listed = [tensors] if isinstance(tensors, Tensor) else tensors
        operation = name_of(opts)

        def job() -> None:
            for tensor in listed:
                self._all_reduce(tensor, operation)

        return self._start(job, listed, sum(t.numel() * t.element_size() for t in listed))

    allreduce_coalesced = allreduce

    def reduce(self, tensors: list[Tensor], opts: Any) -> Work:
        own = tensors[0] if self._rank == opts.rootRank else tensors[0].detach().clone()
        return self.allreduce([own], opts)

    def broadcast(self, tensors: list[Tensor], opts: Any) -> Work:
        root = opts.rootRank
        return self._start(lambda: self._broadcast(tensors[0], root), tensors, tensors[0].nbytes)

    def allgather(
        self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any = None
    ) -> Work:
        targets = outputs[0] if outputs else []

        def job() -> None:
            parts = self._all_gather(inputs[0], [target.numel() for target in targets])
            for target, part in zip(targets, parts, strict=bool(targets)):
                fill(target, part)

        return self._start(job, targets, inputs[0].nbytes)

    # Only the root has outputs.
    gather = allgather

    def all_gather_single(self, output: Tensor, own: Tensor, opts: Any = None) -> Work:
        def job(dense: Tensor) -> None:
            fill(self._parts(dense, own)[self._rank], own.detach())
            self._communicator.all_gather(bytes_of(dense), [own.nbytes] * self._size)

        return self._start(lambda: in_place(output, job), [output], output.nbytes)

    def reduce_scatter(self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: Any) -> Work:
        job = functools.partial(self._reduce_scatter, outputs[0], inputs[0], name_of(opts))
        return self._start(job, outputs, sum(part.nbytes for part in inputs[0]))

    def reduce_scatter_single(self, output: Tensor, whole: Tensor, opts: Any) -> Work:
        return self.reduce_scatter([output], [self._parts(whole, output)], opts)

    def scatter(self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: Any) -> Work:
        parts, root = inputs[0] if inputs else [], opts.rootRank
        return self._start(lambda: self._scatter(outputs[0], parts, root), outputs)

    def alltoall(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None) -> Work:
        def job() -> None:
            for root, output in enumerate(outputs):
                self._scatter(output, inputs, root)

        return self._start(job, outputs)

    def all_to_all_single(
        self, output: Tensor, own: Tensor, received: list[int], sent: list[int], opts: Any = None
    ) -> Work:
        def split(tensor: Tensor, rows: list[int]) -> list[Tensor]:
            return list(tensor.detach().split(rows or [len(tensor) // self._size] * self._size))

        return self.alltoall(split(output, received), split(own, sent))

    # PyTorch's older names.
    _allgather_base = all_gather_single
    _reduce_scatter_base = reduce_scatter_single
    alltoall_base = all_to_all_single

    def barrier(self, opts: Any = None) -> Work:
        return self._start(self._communicator.barrier, [])

    def send(self, *_: Any) -> NoReturn:
        raise InputError(
            "the back end lockstep has only collectives.\n"
            'For send and recv, make a group with new_group(backend="gloo").'
        )

    recv = recv_anysource = recvAnysource = send

    def shutdown(self) -> None:
        # In a `finally`, to wait for the other ranks would end the job before the traceback shows.
        if sys.exception() is None:
            _job.close(self._communicator)
            self._queue.put(None)

    def getBackendName(self) -> str:
        return "lockstep"

    # ProcessGroup keeps these two in its C++ back ends, of which this group has none.

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description


def _serve(waiting: "queue.Queue[Work | None]") -> None:
    while (work := waiting.get()) is not None:
        work.run()
        del work
        waiting.task_done()


def create_group(options: Any) -> Group:
    ranks = list(options.global_ranks_in_group)
    if not ranks:
        _require_same_ranks(options.group_rank, options.group_size)
        ranks = list(range(options.group_size))
    if not _job.world.cache_info().currsize and len(ranks) != dist.get_world_size():
        raise InputError(
            "only all ranks together can start MPI.\nCall lockstep.rank() on each first."
        )
    _job.world()
    return Group(Communicator.of_ranks(ranks, options.timeout // timedelta(milliseconds=1)))


def _require_same_ranks(rank: int, size: int) -> None:
    if size > 1 and not is_launched_by_mpi():
        raise InputError(
            f"the back end lockstep finds its {size} ranks through MPI, which knows nothing of "
            "processes that torchrun or torch.multiprocessing start.\n"
            f"Launch the script with mpirun -np {size} python SCRIPT, or with srun --mpi=pmix."
        )
    world = _job.world()
    if (rank, size) != (world.rank, world.size):
        raise InputError(
            f"PyTorch takes this process for rank {rank} of {size}, and MPI for rank {world.rank} "
            f"of {world.size}.\nLaunch the script itself with mpirun, and leave RANK and "
            "WORLD_SIZE unset."
        )
