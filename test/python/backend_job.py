"""Uses torch.distributed as any script does, and never imports lockstep."""

import copy
import os
import sys
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.testing import assert_close


def values(rank: int, dtype: Any = torch.float32, count: int = 6) -> Tensor:
    return ((torch.arange(count) * (rank + 1) + rank) % 5).to(dtype)


def check_reductions(rank: int, size: int) -> None:
    ops = dist.ReduceOp
    floats = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
    integers = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.bool]
    for dtype in floats + integers:
        stack = torch.stack([values(other, dtype) for other in range(size)])
        cases = [(ops.SUM, stack.sum(0)), (ops.MIN, stack.amin(0)), (ops.MAX, stack.amax(0))]
        cases += [(ops.PRODUCT, stack.prod(0))]
        if dtype in floats:
            cases += [(ops.AVG, stack.mean(0))]
        else:
            cases += [(ops.BOR, stack[0] | stack[1] | stack[2])]
        for operation, expected in cases:
            own = values(rank, dtype)
            dist.all_reduce(own, operation)
            assert_close(own, expected.to(dtype))
        own = values(rank, dtype)
        dist.broadcast(own, 1)
        assert_close(own, stack[1])

    total = sum(values(other) for other in range(size))
    strided = torch.zeros(6, 2)
    strided[:, 0] = values(rank)
    dist.all_reduce(strided[:, 0])
    assert_close(strided, torch.stack([total, torch.zeros(6)], 1))
    scalar, empty, own = torch.tensor(rank), torch.zeros(0), values(rank)
    dist.all_reduce(scalar)
    dist.all_reduce(empty)
    dist.reduce(own, 2)
    assert scalar == sum(range(size))
    assert_close(own, total if rank == 2 else values(rank))

    # The large one runs on the thread, and the small one must wait its turn.
    large, small = torch.full((3 << 20,), float(rank)), values(rank)
    works = [dist.all_reduce(tensor, async_op=True) for tensor in (large, small)]
    assert works[1].wait() and works[0].is_completed()
    assert (large == sum(range(size))).all()
    assert_close(works[1].get_future().value()[0], total)


def check_gathering(rank: int, size: int) -> None:
    each = [values(other) for other in range(size)]
    parts = [torch.empty(6) for _ in range(size)]
    dist.all_gather(parts, each[rank])
    assert_close(parts, each)
    whole = torch.empty(size, 6)
    dist.all_gather_into_tensor(whole, each[rank])
    assert_close(whole, torch.stack(each))
    parts = [torch.empty(6) for _ in range(size)]
    dist.gather(each[rank], parts if rank == 1 else None, 1)
    if rank == 1:
        assert_close(parts, each)

    share, expected = torch.empty(2), torch.stack(each).sum(0).chunk(size)[rank]
    dist.reduce_scatter_tensor(share, each[rank])
    assert_close(share, expected)
    dist.reduce_scatter(share.zero_(), list(each[rank].chunk(size)))
    assert_close(share, expected)
    assert_close(each[rank], values(rank))
    dist.scatter(share, list(each[2].chunk(size)) if rank == 2 else None, 2)
    assert_close(share, each[2].chunk(size)[rank])
    exchanged = torch.empty(6)
    dist.all_to_all_single(exchanged, each[rank])
    assert_close(exchanged, torch.cat([one.chunk(size)[rank] for one in each]))

    objects: list[Any] = [None] * size
    dist.all_gather_object(objects, {"rank": "x" * rank})
    assert objects == [{"rank": "x" * other} for other in range(size)]
    objects = [rank, str(rank)]
    dist.broadcast_object_list(objects, 1)
    assert objects == [1, "1"]


def check_groups(rank: int) -> None:
    for backend in (None, "gloo"):
        group = dist.new_group([0, 2], backend=backend)
        if rank != 1:
            own = torch.tensor([rank])
            dist.broadcast(own, 2, group)
            dist.all_reduce(own, group=group)
            assert own == 4


def check_ddp(rank: int, size: int, hook: Any = None, **options: Any) -> None:
    """Three steps on shares of a batch equal those of one process on all of it."""
    torch.manual_seed(rank)
    # The second layer's bucket is large enough for the thread.
    model = nn.Sequential(nn.Linear(8, 1100), nn.Tanh(), nn.Linear(1100, 1000), nn.Linear(1000, 2))
    model.register_buffer("count", torch.tensor(rank))
    ddp = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1, **options)
    assert model.count == 0
    if hook is not None:
        ddp.register_comm_hook(None, hook)
    alone = copy.deepcopy(model)
    torch.manual_seed(0)
    for batch in torch.randn(3, 2 * size, 8):
        for module, rows in ((ddp, batch.chunk(size)[rank]), (alone, batch)):
            module.zero_grad()
            module(rows).square().mean().backward()
            with torch.no_grad():
                for parameter in module.parameters():
                    parameter -= 0.01 * parameter.grad
    assert_close(model.state_dict(), alone.state_dict())


def check_nested_collectives(rank: int, size: int) -> None:
    """PowerSGD waits for collectives within the callbacks of others."""
    model = nn.Linear(64, 64)
    ddp = nn.parallel.DistributedDataParallel(model)
    state = powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2)
    ddp.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    for _ in range(4):
        ddp(torch.full((2, 64), float(rank))).sum().backward()
    gradients = torch.empty(size * 64, 64)
    dist.all_gather_into_tensor(gradients, model.weight.grad)
    assert_close(gradients, model.weight.grad.repeat(size, 1))


def main() -> None:
    dist.init_process_group("lockstep")
    rank, size = dist.get_rank(), dist.get_world_size()
    assert dist.get_backend() == "lockstep"
    assert int(os.environ["LOCAL_RANK"]) == rank
    if sys.argv[1] == "fail":
        try:
            if rank == 1:
                raise ValueError("only on this rank")
            dist.barrier()
        finally:
            dist.destroy_process_group()
    check_reductions(rank, size)
    check_gathering(rank, size)
    check_groups(rank)
    check_ddp(rank, size)
    check_ddp(rank, size, find_unused_parameters=True, gradient_as_bucket_view=True)
    check_ddp(rank, size, static_graph=True)
    check_ddp(rank, size, default_hooks.allreduce_hook)
    check_nested_collectives(rank, size)
    dist.barrier()
    dist.destroy_process_group()
    print(f"rank {rank} has passed")


if __name__ == "__main__":
    main()
