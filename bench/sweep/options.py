"""The command line of bench/scaling."""

from __future__ import annotations

import argparse
import os
import re
import shlex
import shutil
from datetime import datetime
from pathlib import Path
from typing import Optional

from . import units
from .forecast import Premise
from .job import Refusal
from .launchers import ROOT, Launcher, Mpirun, Netns, Slurm
from .network import SEGMENTS, Network
from .results import MOST_LOAD

USAGE = """%(prog)s [--mode weak|strong] [--ranks 1,2,4] [--launcher mpirun|slurm|netns]
                     [--out DIR] [more] -- OPTIONS"""
ABOUT = """Runs a training on each number of ranks, and writes how it scales and why: report.html,
scaling.csv, scaling.json and a chart.svg for each chart. OPTIONS are train_app's."""
EPILOG = """A TIME reads 25us, 90s, 15m or HH:MM:SS, and a RATE 250mbit, 10gbit or 12.5GB/s.
Exit codes: 0 all went well, 1 a run failed, 2 bad options, 130 interrupted."""
#: What TCP between namespace hosts costs a core of an AMD EPYC: see docs/scaling.md.
MESSAGE_COST, CORE_RATE = "15us", "16gbit"

#: A name, argparse's settings, a default and a help.
Option = tuple[str, object, Optional[str], str]
TIME = {"type": units.duration, "metavar": "TIME"}
RATE = {"type": units.rate, "metavar": "RATE"}
# fmt: off
NETWORK_OPTIONS: list[Option] = [
    ("latency", TIME, "25us", "of a small message between hosts"),
    ("bandwidth", RATE, None, "of a host's link [the sweep's --rate, or 10gbit]"),
    ("fabric", {"choices": tuple(SEGMENTS)}, "tcp", "which decides the size of a message"),
    ("message-cost", TIME, None,
     f"a core's time for a message [{MESSAGE_COST}, or --latency if less]"),
    ("core-rate", RATE, CORE_RATE, "at which a core sends and receives"),
]
# fmt: on


def add_options(parser: argparse.ArgumentParser, title: str, options: list[Option]) -> None:
    group = parser.add_argument_group(title)
    for name, kind, default, text in options:
        assert isinstance(kind, dict)
        text += f" [{default}]" if default else ""
        group.add_argument(f"--{name}", default=default, help=text, **kind)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bench/scaling",
        usage=USAGE,
        description=ABOUT,
        epilog=EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    count = {"type": units.count, "metavar": "N"}
    file = {"metavar": "FILE"}
    folder = {"type": Path, "metavar": "DIR"}
    # fmt: off
    groups: dict[str, list[Option]] = {
        "The sweep": [
            ("mode", {"choices": ("weak", "strong")}, "weak",
             "weak multiplies the job's batch size by the ranks, and strong keeps it"),
            ("ranks", {"type": units.counts, "metavar": "N,N,..."}, "1,2", "the rank counts"),
            ("out", folder, None, "a new or empty folder [a new one under runs/]"),
            ("repeats", count, "3", "runs of each rank count, in turn with the others"),
            ("run-time", TIME, "5s", "of the first point's runs, without --steps or --epochs"),
            ("timeout", TIME, "15m", "a run that takes longer has failed"),
            ("most-load", {**count, "metavar": "PERCENT"}, str(MOST_LOAD),
             "of a rank's cores that other programs may take in a run that counts"),
            ("program", file, None, "yours, with train_app's options [build/train_app]"),
            ("allreduce", file, None, "bench_allreduce [beside the program, or in build/]"),
        ],
        "Launching": [
            ("launcher", {"choices": ("mpirun", "slurm", "netns")}, "mpirun", "what starts ranks"),
            ("cores-per-rank", count, None, "at every point [the job's --threads, or 1]"),
            ("ranks-per-host", count, None, "[the launcher's choice; for netns 1]"),
            ("hostfile", file, None, "for mpirun"),
            ("rate", RATE, None, "of each link, for netns [no limit]"),
            ("launcher-args", {"metavar": "WORDS"}, None, "more of them, as in '-p cpu -A lab'"),
        ],
        "The forecast, for 4 to 256 ranks": [
            *NETWORK_OPTIONS,
            ("forecast-ranks-per-host", count, None, "[the most in the sweep]"),
            ("no-forecast", {"action": "store_true"}, None, "leave out its traced runs"),
            ("from", {**folder, "dest": "earlier"}, None,
             "run nothing, and forecast anew from this sweep"),
        ],
    }
    # fmt: on
    for title, options in groups.items():
        add_options(parser, title, options)
    return parser


def parse(
    parser: argparse.ArgumentParser, words: list[str]
) -> tuple[argparse.Namespace, list[str]]:
    """Our options, and the job's after the --."""
    end = words.index("--") if "--" in words else len(words)
    ours = words[:end]
    # argparse would take a value such as "-pcpu" for an option.
    while "--launcher-args" in ours[:-1]:
        at = ours.index("--launcher-args")
        ours[at : at + 2] = ["=".join(ours[at : at + 2])]
    options, unknown = parser.parse_known_args(ours)
    if unknown:
        raise Refusal(
            f'there is no option "{unknown[0]}".\n'
            "The training's own options go after a --. See --help."
        )
    return options, words[end + 1 :]


def out_folder(options: argparse.Namespace, kind: str) -> Path:
    return options.out or Path(f"runs/{kind}-{datetime.now():%Y%m%d-%H%M%S}")


def find_program(option: str, given: str | None, usual: list[Path]) -> Path:
    """A file, or a name on the PATH."""
    candidates = [Path(given), Path(shutil.which(given) or given)] if given else usual
    for path in candidates:
        if path.is_file() and os.access(path, os.X_OK):
            return path.absolute()
    raise Refusal(
        f"there is no program {candidates[-1]}.\nRun scripts/setup, or name it with {option}."
    )


def find_trainer(options: argparse.Namespace) -> Path:
    return find_program("--program", options.program, [ROOT / "build/train_app"])


def find_allreduce(options: argparse.Namespace, trainer: Path) -> Path:
    usual = [trainer.with_name("bench_allreduce"), ROOT / "build/bench_allreduce"]
    return find_program("--allreduce", options.allreduce, usual)


def make_launcher(options: argparse.Namespace, cores: int) -> Launcher:
    try:
        extra = shlex.split(options.launcher_args or "")
    except ValueError as error:
        raise Refusal(f"--launcher-args: {error}.") from error
    if any(re.fullmatch(r"(--?np?|--ntasks)(=?\d*)", word) for word in extra):
        raise Refusal("--launcher-args cannot set the number of ranks.\nGive --ranks.")
    for name, launcher in (("hostfile", "mpirun"), ("rate", "netns")):
        if getattr(options, name) and options.launcher != launcher:
            raise Refusal(f"--{name} needs --launcher {launcher}.")
    if options.hostfile:
        if not Path(options.hostfile).is_file():
            raise Refusal(f"--hostfile: there is no file {options.hostfile}.")
        extra += ["--hostfile", str(Path(options.hostfile).absolute())]
    needed = "srun" if options.launcher == "slurm" else "mpirun"
    if not shutil.which(needed):
        raise Refusal(f"{needed} is not on the PATH.\nLoad its module, or give another --launcher.")
    if options.launcher == "netns":
        return Netns(cores, options.ranks_per_host, extra, options.rate)
    return (Slurm if options.launcher == "slurm" else Mpirun)(cores, options.ranks_per_host, extra)


def make_network(options: argparse.Namespace, rate: float | None) -> Network:
    return Network(
        latency_ms=options.latency,
        bandwidth=options.bandwidth or rate or units.rate("10gbit"),
        message_ms=options.message_cost or min(units.duration(MESSAGE_COST), options.latency),
        core_rate=options.core_rate,
        segment=SEGMENTS[options.fabric],
    )


def make_premise(options: argparse.Namespace, rate: float | None) -> Premise:
    network = make_network(options, rate)
    return Premise(network, options.forecast_ranks_per_host or options.ranks_per_host)
