"""Checks that Lockstep's bf16 is as accurate as PyTorch's autocast.

    python bench/peers/check_precision.py cnn gpt-nano vit-tiny

Both train three SGD steps on one batch, from the same weights. Each result's distance from that of
PyTorch in float64 is divided by the size of the update. Lockstep's may be twice autocast's.
"""

import argparse
import copy
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional as F

from imported_models import IMPORTED_NETWORKS, export
from torch_models import NETWORKS, Network

STEPS = 3
RATE = 0.01
ALL_NETWORKS = NETWORKS | IMPORTED_NETWORKS


def write_batch(network: Network, folder: Path) -> tuple[Tensor, Tensor, list[str]]:
    """Returns random inputs and targets, and the options with which train_app reads them."""
    _, shape, classes = network
    size = 32 if np.prod(shape) < 1000 and classes < 1000 else 4
    options = ["--batch-size", str(size), "--data"]
    if len(shape) == 1:
        tokens = torch.randint(classes, (size * shape[0] + 1,))
        tokens.numpy().astype("<u2").tofile(folder / "tokens.bin")
        options += [str(folder / "tokens.bin"), "--context", str(shape[0])]
        return tokens[:-1].view(size, -1), tokens[1:].view(size, -1), options
    inputs = torch.randn(size, *shape)
    targets = torch.arange(size) % classes if classes else torch.randn(size, *shape)
    np.savez(folder / "batch.npz", x=inputs.numpy(), y=targets.numpy())
    options += [str(folder / "batch.npz"), "--layout", "channels-first"]
    return (
        inputs,
        targets,
        options + (["--classes", str(classes)] if classes else ["--loss", "mse"]),
    )


def train_in_pytorch(start: nn.Module, inputs: Tensor, targets: Tensor, *, wide: bool) -> nn.Module:
    """In float64 if `wide`, and else under autocast."""
    dtype = torch.float64 if wide else torch.float32
    module = copy.deepcopy(start).to(dtype).train()
    optimizer = torch.optim.SGD(module.parameters(), RATE)
    for _ in range(STEPS):
        with torch.autocast("cpu", torch.bfloat16, enabled=not wide):
            result = module(inputs.to(dtype) if inputs.is_floating_point() else inputs)
        outputs = getattr(result, "logits", result).to(dtype)
        optimizer.zero_grad()
        if targets.is_floating_point():
            loss = F.mse_loss(outputs, targets.to(dtype))
        else:
            loss = F.cross_entropy(outputs.flatten(0, -2), targets.flatten())
        torch.autograd.backward(loss)
        optimizer.step()
    return module


def distances(name: str, train_app: str, folder: Path) -> tuple[float, float]:
    """Returns Lockstep's and autocast's."""
    torch.manual_seed(0)
    network = ALL_NETWORKS[name]
    start = network.build()
    for layer in start.modules():
        if isinstance(layer, nn.Dropout):
            layer.p = 0
    inputs, targets, options = write_batch(network, folder)
    if name in IMPORTED_NETWORKS:
        export(network._replace(build=lambda: start), folder / "model.pt2")
        options += ["--model", str(folder / "model.pt2")]
    else:
        save_file(start.state_dict(), folder / "start.safetensors")
        options += ["--model", name, "--init", str(folder / "start.safetensors")]
        options += ["--dropout", "0"] if name == "cnn" else []
    recipe = (
        f"--precision bf16 --steps {STEPS} --optimizer sgd --lr {RATE} --momentum 0 --clip-norm 0 "
        "--weight-decay 0 --schedule constant --warmup-steps 0 --label-smoothing 0"
    )
    command = [train_app, *options, *recipe.split(), "--out", str(folder / "run")]
    job = subprocess.run(command, capture_output=True, text=True, check=False)
    if job.returncode != 0 or "computes in fp32" in job.stdout + job.stderr:
        sys.exit(job.stdout + job.stderr)

    def flat(weights: dict[str, Tensor]) -> Tensor:
        return torch.cat([weights[key].double().flatten() for key, _ in start.named_parameters()])

    exact = flat(train_in_pytorch(start, inputs, targets, wide=True).state_dict())
    update = (exact - flat(start.state_dict())).norm()
    ours = flat(load_file(folder / "run/model.safetensors"))
    theirs = flat(train_in_pytorch(start, inputs, targets, wide=False).state_dict())
    return float((ours - exact).norm() / update), float((theirs - exact).norm() / update)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", choices=ALL_NETWORKS)
    parser.add_argument("--train-app", default=str(Path(__file__).parents[2] / "build/train_app"))
    options = parser.parse_args()
    passes = True
    for name in options.models:
        with tempfile.TemporaryDirectory() as folder:
            ours, theirs = distances(name, options.train_app, Path(folder))
        print(f"{name}: Lockstep {ours:.2g}, autocast {theirs:.2g}, ratio {ours / theirs:.2f}")
        passes = passes and ours <= 2 * theirs
    sys.exit(0 if passes else 1)


if __name__ == "__main__":
    main()
