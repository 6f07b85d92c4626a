"""Times Gloo's in-place sum of float32 through PyTorch on one host, and prints JSON.

mpirun -np 2 python gloo_allreduce.py 1024 1048576
"""

import argparse
import json
import os
import statistics
import time

import torch
import torch.distributed as dist

MIN_SUMS = 5
SECONDS_PER_SIZE = 0.2


def median_seconds(size: int) -> float:
    """Of the slowest rank, so that all ranks stop together."""
    values = torch.zeros(size // 4)
    dist.all_reduce(values)
    times: list[float] = []
    while len(times) < MIN_SUMS or sum(times) < SECONDS_PER_SIZE:
        start = time.perf_counter()
        dist.all_reduce(values)
        slowest = torch.tensor(time.perf_counter() - start)
        dist.all_reduce(slowest, dist.ReduceOp.MAX)
        times.append(slowest.item())
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description="Times Gloo's all-reduce.")
    parser.add_argument("bytes", type=int, nargs="+")
    sizes = parser.parse_args().bytes
    rank = int(os.environ["OMPI_COMM_WORLD_RANK"])
    ranks = int(os.environ["OMPI_COMM_WORLD_SIZE"])
    torch.set_num_threads(1)
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    address = f"tcp://127.0.0.1:{os.getenv('MASTER_PORT', '29613')}"
    dist.init_process_group("gloo", address, rank=rank, world_size=ranks)
    results = [{"bytes": size, "time_us": round(median_seconds(size) * 1e6, 1)} for size in sizes]
    if rank == 0:
        print(json.dumps(results))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
