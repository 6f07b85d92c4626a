"""Times a training step of PyTorch DDP, on CPUs or GPUs, and prints JSON.

mpirun -np 2 python ddp_step.py cnn --batch-per-rank 64 --optimizer sgd --channels-last
"""

import argparse
import os
import warnings
from itertools import pairwise

import torch
import torch.distributed as dist
from torch import nn

from imported_models import IMPORTED_NETWORKS
from step_timer import Step, Training, make_parser, time_on_cpu, time_steps
from torch_models import NETWORKS, PADDED_NETWORKS
from torch_training import count_parameters, make_forward, make_optimizer, random_batch, use_cores

MODELS = NETWORKS | IMPORTED_NETWORKS


def parse_options() -> argparse.Namespace:
    parser = make_parser("PyTorch DDP", MODELS)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--precision", choices=("fp32", "tf32", "bf16"), default="fp32")
    parser.add_argument("--channels-last", action="store_true")
    parser.add_argument("--compile", action="store_true", help="use torch.compile")
    options = parser.parse_args()
    if options.device == "cpu" and options.precision == "tf32":
        parser.error("--precision tf32 needs --device cuda")
    return options


def distribute(model: nn.Module, rank: int, ranks: int, backend: str) -> nn.Module:
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    address = os.getenv("RENDEZVOUS", "tcp://127.0.0.1:29611")
    dist.init_process_group(backend, address, rank=rank, world_size=ranks)
    # Batch norm is local, so a step need not send its statistics. The argument that replaces
    # `broadcast_buffers` is in the newest releases only.
    warnings.filterwarnings("ignore", ".*broadcast_buffers")
    return nn.parallel.DistributedDataParallel(
        model, gradient_as_bucket_view=True, broadcast_buffers=False
    )


def choose_gpu(precision: str) -> None:
    local_rank = int(os.getenv("OMPI_COMM_WORLD_LOCAL_RANK", "0"))
    torch.cuda.set_device(local_rank % max(torch.cuda.device_count(), 1))
    torch.backends.cudnn.benchmark = True
    # By default PyTorch's convolutions use TF32, and its products do not.
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision != "fp32"


def time_on_gpu(step: Step, count: int) -> list[float]:
    """Events part the steps, since a wait after each would keep the host from running ahead."""
    events = [torch.cuda.Event(enable_timing=True) for _ in range(count + 1)]
    events[0].record()
    for event in events[1:]:
        step()
        event.record()
    torch.cuda.synchronize()
    return [start.elapsed_time(end) / 1e3 for start, end in pairwise(events)]


def main() -> None:
    options = parse_options()
    rank = int(os.getenv("OMPI_COMM_WORLD_RANK", "0"))
    ranks = int(os.getenv("OMPI_COMM_WORLD_SIZE", "1"))
    use_cores(options.threads)
    on_gpu = options.device == "cuda"
    if on_gpu:
        choose_gpu(options.precision)

    network = (MODELS | PADDED_NETWORKS if options.compile else MODELS)[options.model]
    model = network.build().to(options.device)
    inputs, targets = random_batch(network, options.batch_per_rank)
    inputs, targets = inputs.to(options.device), targets.to(options.device)
    if options.channels_last:
        layout = torch.channels_last_3d if inputs.dim() == 5 else torch.channels_last
        model = model.to(memory_format=layout)
        inputs = inputs.contiguous(memory_format=layout)
    optimizer = make_optimizer(options.optimizer, model, fused=True)
    if ranks > 1:
        model = distribute(model, rank, ranks, "nccl" if on_gpu else "gloo")
    forward = make_forward(model, inputs, targets, options.precision)
    # Compiling the loss too lets PyTorch fuse its passes over the logits.
    if options.compile:
        forward = torch.compile(forward)

    def step() -> None:
        optimizer.zero_grad()
        forward().backward()
        optimizer.step()

    def agree(number: int) -> int:
        shared = torch.tensor([number], device=options.device)
        if ranks > 1:
            dist.broadcast(shared, 0)
        return int(shared)

    training = Training(step, rank, agree, count_parameters(model), {"PyTorch": torch.__version__})
    time_steps(training, options, time_on_gpu if on_gpu else time_on_cpu)
    if ranks > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
