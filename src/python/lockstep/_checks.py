"""Runs a module in PyTorch, to find what torch.export would drop without a word."""

import contextlib
import random
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lockstep._native import InputError

USE_DDP = 'Any model can train with DDP and torch.distributed.init_process_group("lockstep").'
# A coin in the model comes up the same way this often in less than 1% of the jobs.
DRAWS = 8


@contextlib.contextmanager
def in_mode(model: nn.Module, training: bool) -> Iterator[None]:
    """Afterwards the module has its modes again, and its buffers as they were."""
    modes = [(module, module.training) for module in model.modules()]
    buffers = [(buffer, buffer.clone()) for buffer in model.buffers() if training]
    try:
        model.train(training)
        yield
    finally:
        for module, mode in modes:
            module.training = mode
        with torch.no_grad():
            for buffer, before in buffers:
                buffer.copy_(before)


def require_exportable(model: nn.Module, run: Callable[[], Mapping[str, Tensor]]) -> None:
    """`run` gives the outputs that training depends on."""

    def attempt(seed: int) -> Mapping[str, Tensor]:
        torch.manual_seed(0)
        random.seed(seed)
        np.random.seed(seed)
        return run()

    with in_mode(model, True), torch.enable_grad():
        first = attempt(0)
        _require_plain_gradients(model, first)
    first = {name: output.detach() for name, output in first.items()}
    has_drawn = (random.random(), np.random.rand()) != (
        random.Random(0).random(),
        np.random.RandomState(0).rand(),
    )
    for seed in range(1, DRAWS if has_drawn else 2):
        with in_mode(model, True), torch.enable_grad():
            again = attempt(seed)
        if not all(again[name].allclose(first[name], 1e-4, 1e-6, True) for name in first):
            raise InputError(
                "two calls of the model differ, by a counter or by Python's or NumPy's random "
                "numbers, which torch.export would fix for the whole run.\n"
                f"Draw with torch.rand, and choose with torch.where. {USE_DDP}"
            )


def _require_plain_gradients(model: nn.Module, outputs: Mapping[str, Tensor]) -> None:
    names = {parameter: name for name, parameter in model.named_parameters()}
    waiting, seen = [output.grad_fn for output in outputs.values()], {None}
    while waiting:
        if (step := waiting.pop()) in seen:
            continue
        seen.add(step)
        waiting += [earlier for earlier, _ in step.next_functions]
        if isinstance(step, torch.autograd.function.BackwardCFunction):
            raise InputError(
                f"{type(step).__name__.removesuffix('Backward')} is a torch.autograd.Function, "
                "whose backward pass torch.export leaves out.\n"
                f"Write it with plain operations and detach(). {USE_DDP}"
            )
        leaf: Any = getattr(step, "variable", None)
        if isinstance(leaf, nn.Parameter) and leaf not in names:
            raise InputError(
                f"a parameter of {list(leaf.shape)} is used, but is no part of the model, so it "
                "would not train.\nMake it or its module an attribute of the model, or freeze it."
            )
        if leaf in names and (leaf._backward_hooks or leaf._post_accumulate_grad_hooks):
            raise InputError(
                f"{names[leaf]} has a hook on its gradient, which torch.export leaves out.\n"
                f"Mask a gradient in forward, as in torch.where(mask, w, w.detach()). {USE_DDP}"
            )
