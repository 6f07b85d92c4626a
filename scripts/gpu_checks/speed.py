"""Step times beside PyTorch's, through bench/compare."""

import json
import sys
from functools import cache, partial
from typing import NamedTuple

from .harness import ROOT, Failed, Harness, Skipped

# The large models must also keep pace with torch.compile.
COMPILED = ("resnet50", "gpt2")


class Target(NamedTuple):
    precision: str
    speed_up: float
    eager_peer: str = "ddp-channels-last"


TARGETS = {
    "mlp": Target("fp32", 2, "ddp-eager"),
    "cnn": Target("fp32", 2),
    "resnet20": Target("fp32", 2),
    "gpt-nano": Target("fp32", 2, "ddp-eager"),
    "resnet50": Target("bf16", 1),
    "gpt2": Target("bf16", 1, "ddp-eager"),
}


@cache
def pytorch_version(harness: Harness) -> str | None:
    """None unless the chosen Python has a PyTorch that runs on the device."""
    probe = (
        f"import torch; torch.ones(1, device='{harness.options.device}'); print(torch.__version__)"
    )
    status, output = harness.run([harness.options.python, "-c", probe], 60)
    return output.split()[-1] if status == 0 else None


def keeps_pace(harness: Harness, model: str, compiled: bool) -> str:
    options, target = harness.options, TARGETS[model]
    if not harness.on_gpu and model != "mlp":
        raise Skipped("a rehearsal times only mlp")
    version = pytorch_version(harness)
    if version is None:
        raise Skipped(f"{options.python} has no PyTorch for {options.device}: give --python")

    command = [sys.executable, str(ROOT / "bench/compare"), model, "--json", "--ranks", "1"]
    command += ["--device", options.device, "--python", options.python]
    command += ["--train-app", str(options.build / "train_app")]
    command += ["--peers", "ddp-compiled" if compiled else target.eager_peer]
    command += ["--out", str(harness.scratch / "compare.json")]
    if harness.on_gpu:
        command += ["--precision", target.precision, "--rounds", "1", "--seconds", "2"]
    else:
        command += ["--seconds", "0.2"]
    output = harness.run(command, 250 if compiled else 80).require_success()

    [times] = json.loads(output.splitlines()[-1])
    detail = (
        f"{times['ours']:.3f} ms, PyTorch {version} {times['theirs']:.3f} ms: "
        f"{times['ratio']:.2f} times as fast"
    )
    if not harness.on_gpu:
        return f"{detail}, with no target"
    if times["ratio"] < target.speed_up:
        raise Failed(f"{detail}, short of {target.speed_up:g}")
    return detail


def check_eager(harness: Harness) -> None:
    for model in filter(harness.wants, TARGETS):
        name = f"{model} in {TARGETS[model].precision}"
        harness.check(name, partial(keeps_pace, harness, model, False))


def check_compiled(harness: Harness) -> None:
    for model in filter(harness.wants, COMPILED):
        name = f"{model} in {TARGETS[model].precision}"
        harness.check(name, partial(keeps_pace, harness, model, True))
