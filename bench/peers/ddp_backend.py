"""Trains `mlp` with DDP on the back end that it is given, and saves the weights and the step time.

It never imports lockstep. bench/ddp-backends runs it.
"""

import statistics
import sys

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

from step_timer import time_on_cpu
from torch_models import NETWORKS
from torch_training import make_optimizer, random_batch, use_cores

BATCH_PER_RANK = 64
# Rounding grows with the steps, so the weights are compared early.
COMPARED_STEPS = 20


def main() -> None:
    backend, steps, result = sys.argv[1:]
    use_cores(1)
    dist.init_process_group(backend)
    torch.manual_seed(dist.get_rank())
    network = NETWORKS["mlp"]
    model = nn.parallel.DistributedDataParallel(network.build(), gradient_as_bucket_view=True)
    optimizer = make_optimizer("sgd", model, fused=True)
    inputs, targets = random_batch(network, BATCH_PER_RANK)

    def step() -> None:
        optimizer.zero_grad()
        F.cross_entropy(model(inputs), targets).backward()
        optimizer.step()

    def weights() -> torch.Tensor:
        return nn.utils.parameters_to_vector(model.parameters()).detach()

    start = weights()
    time_on_cpu(step, COMPARED_STEPS)
    change = weights() - start
    milliseconds = 1e3 * statistics.median(time_on_cpu(step, int(steps)))
    if dist.get_rank() == 0:
        torch.save({"change": change, "ms": milliseconds}, result)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
