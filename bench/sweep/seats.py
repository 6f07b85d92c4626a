"""Where the ranks of a run sat, as seat.sh reports it, and whether they had room."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from pathlib import Path

SCRIPT = Path(__file__).resolve().with_name("seat.sh")
#: What the launcher's own work, and the rounding of the kernel's clocks, may add to a core's time.
LAUNCHER_SECONDS = 0.1


@dataclass(frozen=True)
class Seat:
    rank: int
    host: str
    #: Hosts that are namespaces or containers of one machine share its cores.
    machine: str
    cores: list[int]
    #: The cores' worth of time that a container or SLURM grants all ranks of the machine.
    quota: float | None
    cpu: str
    memory_gib: float
    kernel: str
    #: The UUID, name and driver of each GPU that the rank sees.
    gpus: list[str]
    #: How long the rank ran, for how long its cores were busy meanwhile, and how much of that was
    #: the rank's own work.
    seconds: float = 0
    busy_seconds: float = 0
    own_seconds: float = 0


def parse_seat(line: str, under_slurm: bool) -> Seat:
    rank, host, machine, cores, cpu_max, slurm, cpu, kib, kernel, gpus, visible = line.split("\t")
    quotas = [float(slurm)] if under_slurm and slurm else []
    if match := re.fullmatch(r"(\d+) (\d+)", cpu_max):
        quotas.append(int(match[1]) / int(match[2]))
    cards = gpus.split(";") if gpus else []
    return Seat(
        rank=int(rank or 0),
        host=host,
        machine=machine or host,
        cores=sorted(set(map(int, cores.split()))),
        quota=min(quotas, default=None),
        cpu=cpu,
        memory_gib=round(int(kib) / 2**20, 1),
        kernel=kernel,
        gpus=cards[: len(visible.split(","))] if visible else cards,
    )


def with_load(seat: Seat, clocks: str) -> Seat:
    """From the three times before the rank's run, and the three after it."""
    times = list(map(float, clocks.split()))
    if not times:
        return seat
    seconds, busy, own = (round(after - before, 2) for before, after in zip(times, times[3:]))
    return replace(seat, seconds=seconds, busy_seconds=busy, own_seconds=own)


def read_seats(output: str, under_slurm: bool) -> list[Seat]:
    lines = re.findall(r"lockstep-seat\t((?:[^\t\n]*\t){11})end", output)
    seats = sorted((parse_seat(line[:-1], under_slurm) for line in lines), key=lambda s: s.rank)
    clocks = dict(re.findall(r"lockstep-load (\d+)((?: \d+\.\d+){6}) end", output))
    return [with_load(seat, clocks.get(str(seat.rank), "")) for seat in seats]


def by_machine(seats: list[Seat]) -> list[list[Seat]]:
    machines: dict[str, list[Seat]] = {}
    for seat in seats:
        machines.setdefault(seat.machine, []).append(seat)
    return list(machines.values())


def find_crowding(seats: list[Seat], cores_per_rank: int, on_gpus: bool) -> str:
    """Why these ranks did not have their cores or a GPU each, or nothing if they did."""
    for ranks in by_machine(seats):
        cores = len({core for seat in ranks for core in seat.cores})
        has = min(cores, ranks[0].quota or cores)
        if len(ranks) * cores_per_rank > has:
            return f"{ranks[0].host} has {has:g} of the {len(ranks) * cores_per_rank} cores needed"
        gpus = len({gpu for seat in ranks for gpu in seat.gpus})
        if on_gpus and len(ranks) > gpus > 0:
            return f"{ranks[0].host} has {gpus} of the {len(ranks)} GPUs needed"
    return ""


def other_load(seats: list[Seat], cores_per_rank: int) -> float:
    """The share of their cores that other programs took from the ranks that lost the most."""
    sharers: dict[tuple[str, tuple[int, ...]], list[Seat]] = {}
    for seat in seats:
        sharers.setdefault((seat.machine, tuple(seat.cores)), []).append(seat)
    worst = 0.0
    for ranks in sharers.values():
        longest = max(ranks, key=lambda seat: seat.seconds)
        others = longest.busy_seconds - sum(seat.own_seconds for seat in ranks) - LAUNCHER_SECONDS
        if others > 0 and longest.seconds > 0:
            left = len(longest.cores) - others / longest.seconds
            worst = max(worst, 1 - left / (len(ranks) * cores_per_rank))
    return min(worst, 1.0)


def show_cores(cores: list[int]) -> str:
    """Such as "0-3,8"."""
    firsts = [core for core in cores if core - 1 not in cores]
    lasts = [core for core in cores if core + 1 not in cores]
    return ",".join(str(a) if a == b else f"{a}-{b}" for a, b in zip(firsts, lasts))
