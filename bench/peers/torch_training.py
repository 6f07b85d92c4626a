"""What DDP and Horovod share: the batch, the optimizer and PyTorch's settings."""

import torch
from torch import Tensor, nn

from torch_models import Network


def use_cores(threads: int) -> None:
    torch.set_num_threads(threads)
    # A batch that is repeated is soon learnt, and then denormal gradients slow some CPUs down.
    torch.set_flush_denormal(True)


def random_batch(network: Network, size: int) -> tuple[Tensor, Tensor]:
    shape = (size, *network.example_shape)
    if len(network.example_shape) == 1:  # Tokens, with a target for each.
        tokens = torch.randint(network.classes, shape)
        return tokens, torch.randint(network.classes, (tokens.numel(),))
    return torch.rand(shape), torch.randint(network.classes, (size,))


def make_optimizer(name: str, model: nn.Module, **kernels: bool) -> torch.optim.Optimizer:
    if name == "adamw":
        return torch.optim.AdamW(model.parameters(), lr=1e-4, **kernels)
    return torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9, **kernels)


def count_parameters(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())
