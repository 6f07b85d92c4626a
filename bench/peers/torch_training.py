"""What DDP and Horovod share: the batch, the loss, the optimizer and PyTorch's settings."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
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
    targets = torch.randint(network.classes, (size,)) if network.classes else torch.rand(shape)
    return torch.rand(shape), targets


def make_forward(
    model: nn.Module, inputs: Tensor, targets: Tensor, precision: str
) -> Callable[[], Tensor]:
    """The forward pass up to the loss, which is all that autocast is meant to cover."""

    def loss() -> Tensor:
        output = model(inputs)
        if targets.is_floating_point():
            return F.mse_loss(output, targets)
        # A model of transformers wraps its logits, and has a row of them for each token.
        logits = output if isinstance(output, Tensor) else output.logits.flatten(0, 1)
        return F.cross_entropy(logits, targets)

    return torch.autocast(inputs.device.type, torch.bfloat16)(loss) if precision == "bf16" else loss


def make_optimizer(name: str, model: nn.Module, **kernels: bool) -> torch.optim.Optimizer:
    if name == "adamw":
        return torch.optim.AdamW(model.parameters(), lr=1e-4, **kernels)
    return torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9, **kernels)


def count_parameters(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())
