"""The command line."""

import argparse
import math
import os
import time
from fnmatch import fnmatchcase
from pathlib import Path

from .measures import MEASURES
from .peers import VARIANTS
from .results import Results, describe_hardware
from .workloads import GROUPS, WORKLOADS

ROOT = Path(__file__).resolve().parents[2]
MIN_ROUNDS = 5
MODELS = list(WORKLOADS["cpu"] | WORKLOADS["cuda"])
PRECISIONS = ("fp32", "tf32", "bf16")
# One short run cannot part rivals that are this close, and the wrong one would flatter Lockstep.
CLOSE_PERCENT = 15
DESCRIPTION = """\
Compares Lockstep with PyTorch DDP, Horovod and TensorFlow, and prints Markdown tables.

All train on random input at the same precision. A rank has one thread and one core, or one GPU.
A short screening finds the fastest peer and any close to it. A machine's speed drifts, so these
take turns with Lockstep, and a result is the median of the rounds' ratios. Keep the machine idle.
"""
EPILOG = "\n".join(
    [
        "groups of models:",
        *(f"  {name:12}{', '.join(models)}" for name, models in GROUPS["cpu"].items()),
        "On GPUs, gpt2 is standard too.",
        "\nmeasures:",
        *(f"  {name:12}{measure.title}" for name, measure in MEASURES.items()),
        "\npeers, which bench/peers/install installs:",
        *(f"  {variant.name}" for variant in VARIANTS),
    ]
)


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError
    return float(text)


def percent(text: str) -> float:
    return 0 if float(text) == 0 else positive(text)


def count(text: str) -> int:
    if int(text) < 1:
        raise ValueError
    return int(text)


def count_or_all(text: str) -> int:
    return len(VARIANTS) if text == "all" else count(text)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bench/compare",
        description=DESCRIPTION,
        epilog=EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("models", nargs="*", help="models or groups of them (default: standard)")
    add("--measure", type=names, default="step", metavar="LIST", help="(default: step)")
    add("--peers", type=names, default="*", metavar="LIST", help="names, or patterns like 'ddp-*'")
    add("--rivals", type=count_or_all, default=1, metavar="N|all", help="the fewest to run rounds")
    add(
        "--within",
        type=percent,
        default=CLOSE_PERCENT,
        metavar="PERCENT",
        help=f"peers this close to the fastest run rounds too (default: {CLOSE_PERCENT})",
    )
    add("--rounds", type=count, default=MIN_ROUNDS, help="on CPUs at least 5, the default")
    add("--seconds", type=positive, default=3, help="of timed steps in each run (default: 3)")
    add("--timeout", type=positive, default=900, help="for each run, in seconds (default: 900)")
    add("--ranks", type=count, help="at most the cores or GPUs (default: 2 on CPUs, 1 on GPUs)")
    add("--device", choices=WORKLOADS, default="cpu")
    add("--precision", type=names, default="fp32", metavar="LIST", help="of fp32, tf32 and bf16")
    add("--train-app", type=Path, default=ROOT / "build/train_app", metavar="PATH")
    add(
        "--envs",
        type=Path,
        default=os.getenv("LOCKSTEP_PEERS") or ROOT / "build-peers",
        metavar="DIR",
        help="where the peers are installed (default: $LOCKSTEP_PEERS, or else build-peers/)",
    )
    add(
        "--python",
        metavar="PATH",
        help="a Python that has PyTorch, and timm and transformers for the imported models, "
        "in place of the installed ones",
    )
    add(
        "--out",
        type=Path,
        default=time.strftime("runs/compare-%Y%m%d-%H%M%S.json"),
        metavar="FILE",
        help="for the results. One that exists is extended, and its screening is used again",
    )
    add("--json", action="store_true", help="print this call's medians as JSON, in place of tables")
    only = parser.add_mutually_exclusive_group().add_argument
    only("--screen", action="store_true", help="only screen the peers, even those that --out has")
    only("--report", action="store_true", help="only print the tables of --out")
    return parser


def find_mistake(options: argparse.Namespace) -> str | None:
    on_cpu = options.device == "cpu"
    for model in options.models:
        if model not in MODELS:
            choices = ", ".join([*MODELS, *GROUPS[options.device]])
            return f"there is no model {model!r}: choose from {choices}"
        if model not in WORKLOADS[options.device]:
            return f"{model} needs --device {'cuda' if on_cpu else 'cpu'}"
    for measure in options.measure:
        if measure not in MEASURES:
            return f"there is no measure {measure!r}: choose from {', '.join(MEASURES)}"
        if measure in ("efficiency", "threads") and not (on_cpu and options.ranks > 1):
            return f"--measure {measure} needs --device cpu, and --ranks 2 or more"
    for pattern in options.peers:
        if not any(fnmatchcase(variant.name, pattern) for variant in VARIANTS):
            return f"no peer matches {pattern!r}: --help lists them"
    for precision in options.precision:
        if precision not in PRECISIONS:
            return f"there is no precision {precision!r}: choose from {', '.join(PRECISIONS)}"
        if on_cpu and precision == "tf32":
            return "--precision tf32 needs --device cuda"
    if on_cpu and options.rounds < MIN_ROUNDS:
        return f"--rounds must be at least {MIN_ROUNDS}: fewer say little on a busy machine"
    if options.report and not options.out.exists():
        return "--report needs the --out of an earlier call"
    if not (options.report or options.screen or options.train_app.is_file()):
        return f"{options.train_app} does not exist: build it with scripts/setup"
    return None


def parse_options(arguments: list[str]) -> tuple[argparse.Namespace, Results]:
    parser = make_parser()
    options = parser.parse_intermixed_args(arguments)
    groups = GROUPS[options.device]
    chosen = [groups.get(name, [name]) for name in options.models or ["standard"]]
    options.models = list(dict.fromkeys(model for models in chosen for model in models))
    options.ranks = options.ranks or (2 if options.device == "cpu" else 1)
    options.train_app, options.envs = options.train_app.absolute(), options.envs.absolute()
    if mistake := find_mistake(options):
        parser.error(mistake)
    try:
        results = Results(options.out)
        if not options.report:
            if results.hardware != describe_hardware():
                raise ValueError(
                    f"it is from another machine: {', '.join(results.hardware.values())}"
                )
            results.save()
    except (OSError, ValueError) as error:
        parser.error(f"cannot use --out {options.out}: {error}")
    return options, results
