"""Runs train_app's commands on more and more namespace hosts, and counts what the busiest rank
does, from MPI's start to its end: the messages that it sends (by Open MPI's monitoring), and the
connections and the files that it opens (by strace). None may grow faster than the logarithm of the
rank count. The models are so small that no sum takes the ring.
"""

from __future__ import annotations

import argparse
import math
import os
import re
import shutil
import subprocess
from dataclasses import asdict, dataclass
from pathlib import Path

from . import options as command_line
from . import units
from .findings import Table, aligned
from .job import Refusal
from .launchers import ROOT
from .main import FAILED, guarded
from .outputs import as_csv, write
from .runner import claim

SHARDS, ROWS = 32, 24
MODELS = {
    "linear.toml": '[[layer]]\ntype = "linear"\nname = "head"\nunits = "classes"\n',
    "gpt.toml": 'family = "gpt-nano"\nlayers = 1\nheads = 1\nwidth = 8\ncontext = 8\n',
}
TRAINING = "--batch-size 96 --steps 8 --eval-every 4 --checkpoint-every 4 --val-split 0.25"
#: Some need the run of an earlier one. RUN stands for a folder of the rank count's own.
COMMANDS = {
    "train": f"--model linear.toml --data shards {TRAINING} --trace --out RUN/table",
    "resume": "--out RUN/table --steps 12",
    "eval": "eval RUN/table",
    "predict": "predict RUN/table --data shards --batch-size 96 --to RUN/answers.csv",
    "data": "data --data shards",
    "text": f"--model gpt.toml --data text.txt {TRAINING} --out RUN/text",
    "generate": "generate RUN/text --length 8",
    "export": "export RUN/text --to RUN/exported",
    "doctor": "doctor",
}
#: It times the ring, for as long as a clock says.
SENDS_AT_WILL = "doctor"
MEASURES = ("messages", "connections", "files")
#: strace follows the rank's threads, and each gets a file of its own.
TRACED = (
    'exec strace -ff -qq --seccomp-bpf -e trace=openat,connect,accept,accept4 -o "$0.'
    '$OMPI_COMM_WORLD_RANK" "$@"'
)


@dataclass(frozen=True)
class Counts:
    """Each is the most that any rank has."""

    command: str
    ranks: int
    messages: int
    connections: int
    files: int


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bench/growth",
        description=__doc__,
        epilog="It needs root and strace. It exits with 1 if a doubling of the ranks adds more "
        "than twice as much at the end of --ranks as at their start.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--ranks", type=units.counts, default="4,8,24,48", metavar="N,N,N,...", help="[4,8,24,48]")
    add("--ranks-per-host", type=units.count, default=1, metavar="N", help="[1]")
    add("--commands", default=",".join(COMMANDS), metavar="NAME,...", help="[%(default)s]")
    add("--out", type=Path, metavar="DIR", help="for growth.csv and the logs [a new one in runs/]")
    add("--program", metavar="FILE", help="[build/train_app]")
    return parser


def write_inputs(folder: Path) -> None:
    for name, text in MODELS.items():
        write(folder / name, text)
    write(folder / "text.txt", " ".join(str(number**2) for number in range(1500)))
    (folder / "shards").mkdir()
    for shard in range(SHARDS):
        numbers = range(shard * ROWS, (shard + 1) * ROWS)
        rows = [f"{math.sin(n):.5f},{math.cos(3 * n):.5f},{n % 3}\n" for n in numbers]
        write(folder / f"shards/{shard:02}.csv", "a,b,label\n" + "".join(rows))


def count_rank(log: Path) -> tuple[int, int, int]:
    """The messages, connections and files of the rank whose logs start with this path."""
    # "E" marks a program's own messages to one peer, and "I" those of MPI's collectives.
    sent = re.findall(r"^[EI]\t.*?\t(\d+) msgs", Path(f"{log}.prof").read_text(), re.MULTILINE)
    calls = "".join(path.read_text() for path in log.parent.glob(f"{log.name}.[0-9]*"))
    made = re.findall(r"^(?:connect\(.*AF_INET.*|accept4?\(.*\) += \d+)$", calls, re.MULTILINE)
    opened = re.findall(r'^openat\(\w+, "([^"]*)".* = \d+$', calls, re.MULTILINE)
    return sum(map(int, sent)), len(made), len(set(opened))


def measure(program: Path, folder: Path, command: str, ranks: int, each: int) -> Counts:
    run = folder / f"{ranks}-ranks"
    log = run / command / "rank"
    log.parent.mkdir(parents=True)
    hosts = ",".join(str(min(each, ranks - first)) for first in range(0, ranks, each))
    words = [word.replace("RUN", run.name) for word in COMMANDS[command].split()]
    monitoring = {
        "OMPI_MCA_pml": "ob1,monitoring",
        "OMPI_MCA_osc": "sm",
        "OMPI_MCA_pml_monitoring_enable": "2",
        "OMPI_MCA_pml_monitoring_enable_output": "3",
        "OMPI_MCA_pml_monitoring_filename": str(log),
        "LOCKSTEP_CACHE": str(run / "cache"),
    }
    cluster = [str(ROOT / "scripts/netns-cluster"), "--ranks", hosts]
    result = subprocess.run(
        [*cluster, "sh", "-c", TRACED, str(log), str(program), *words],
        cwd=folder,
        env={**os.environ, **monitoring},
        capture_output=True,
        errors="replace",
        check=False,
    )
    write(log.with_name("output.txt"), result.stdout + result.stderr)
    if result.returncode != 0:
        raise OSError(f"{command} failed on {ranks} ranks:\n{result.stderr.strip()}")
    by_rank = [count_rank(Path(f"{log}.{rank}")) for rank in range(ranks)]
    return Counts(command, ranks, *map(max, zip(*by_rank)))


def is_logarithmic(counts: dict[int, int]) -> bool:
    """Whether the last doubling of the ranks adds at most a quarter more than the first did.

    A logarithm adds the same each time. A tenth of the first count is allowed on top, since ranks
    that wait for a slow one meet more often.
    """
    ranks = sorted(counts)

    def slope(fewer: int, more: int) -> float:
        return (counts[more] - counts[fewer]) / math.log2(more / fewer)

    return slope(*ranks[-2:]) <= 1.25 * max(slope(*ranks[:2]), 0) + max(counts[ranks[0]] / 10, 2)


def judge(rows: list[Counts]) -> tuple[str, bool]:
    """A table with a verdict, and whether that is good."""
    table: Table = [["command", "count", *map(str, sorted({row.ranks for row in rows})), "growth"]]
    good = True
    for command in dict.fromkeys(row.command for row in rows):
        for name in MEASURES:
            if (command, name) == (SENDS_AT_WILL, "messages"):
                continue
            counts = {row.ranks: getattr(row, name) for row in rows if row.command == command}
            fits = is_logarithmic(counts)
            figures = [f"{count:,}" for count in counts.values()]
            table.append([command, name, *figures, "ok" if fits else "TOO FAST"])
            good = good and fits
    return aligned(table), good


def run_audit(words: list[str]) -> int:
    options = make_parser().parse_args(words)
    commands = options.commands.split(",")
    if unknown := [name for name in commands if name not in COMMANDS]:
        raise Refusal(f'there is no command "{unknown[0]}".\nChoose from {", ".join(COMMANDS)}.')
    if len(options.ranks) < 3:
        raise Refusal("growth shows only on three rank counts or more.\nGive more --ranks.")
    if not shutil.which("strace"):
        raise Refusal("strace is not on the PATH.\nInstall it.")
    program = command_line.find_trainer(options)
    out = command_line.out_folder(options, "growth")
    folder = claim(out)
    write_inputs(folder)

    rows: list[Counts] = []
    for ranks in options.ranks:
        for command in [name for name in COMMANDS if name in commands]:
            rows.append(measure(program, folder, command, ranks, options.ranks_per_host))
            write(out / "growth.csv", as_csv([asdict(row) for row in rows]))
            print(f"{ranks} ranks, {command}: {rows[-1].messages:,} messages", flush=True)
    verdict, good = judge(rows)
    print(f"\n{verdict}\nThe figures are in {out}")
    return 0 if good else FAILED


def main(words: list[str]) -> int:
    return guarded("growth", lambda: run_audit(words))
