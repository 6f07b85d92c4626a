"""The time that sums take between hosts, by a simulation of one host.

All hosts do the same at the same moment. So a message that leaves this host stands for one that
arrives from its neighbour, and one link and one core tell the whole story:

  core  ─[backward]─[pack]─[backward]─[pack]─ ─ ─ waits ─ ─ ─[optimizer]
  link              [bucket 0, hop 0][bucket 1, hop 0][bucket 0, hop 1]...

A sum is a chain of *hops*, each of which may leave once the one before it has arrived. The link
sends hops in the order in which they come, so a small sum queues behind large ones.
"""

from __future__ import annotations

import heapq
import math
from dataclasses import dataclass, field

# These three are those of collectives/engine.cpp, schedule.hpp and algorithms.cpp.
SEGMENT = 60 << 10
WAVE = 8 * SEGMENT
LONGEST_DOUBLING = 64 << 10
#: What the headers of Ethernet, IP and TCP leave of a link's rate.
PAYLOAD = 0.95


@dataclass(frozen=True)
class Network:
    #: From the start of a small send to its receipt.
    latency_ms: float
    #: Of a host's link, in each direction.
    bandwidth: float
    #: A core's time to send and receive a message, and its speed on the message's bytes.
    message_ms: float
    core_rate: float

    def link_ms(self, size: float) -> float:
        return 8e3 * size / (PAYLOAD * self.bandwidth)

    def core_ms(self, size: float) -> float:
        return math.ceil(size / SEGMENT) * self.message_ms + 8e3 * size / self.core_rate


@dataclass(frozen=True)
class Hop:
    #: What one rank sends, and how many ranks of the host do so at once.
    size: float
    senders: float = 1
    #: The share of such hops that go between hosts.
    crossing: float = 1


@dataclass(frozen=True)
class Cluster:
    ranks: int
    ranks_per_host: int
    #: As --collective.
    collective: str = "auto"

    @property
    def hosts(self) -> int:
        return math.ceil(self.ranks / self.ranks_per_host)

    def doubles(self, size: float, packed: bool) -> bool:
        return self.collective == "auto" and not packed and size <= LONGEST_DOUBLING

    def sum(self, size: float, packed: bool = False, scatters: bool = False) -> list[Hop]:
        """An all-reduce or a reduce-scatter, as collectives/algorithms.cpp chooses it."""
        if self.doubles(size, packed):
            rounds = self.hosts.bit_length() - 1
            # Hosts past the last power of two hand their part in, and get the sum back.
            return [Hop(size)] * (rounds + (2 if self.hosts > 1 << rounds else 0))
        return self.ring(size / 2 if packed else size, halves=1 if scatters else 2)

    def ring(self, size: float, halves: int) -> list[Hop]:
        """One half is a reduce-scatter or an all-gather. Each wave goes through all rounds."""
        if self.hosts == 1:
            return []
        share = size / self.ranks
        waves = math.ceil(share / WAVE)
        if self.collective in ("ring", "mpi"):
            hop, stations = Hop(share / waves, crossing=self.hosts / self.ranks), self.ranks
        else:
            hop, stations = Hop(share / waves, senders=self.ranks / self.hosts), self.hosts
        return [hop] * (waves * halves * (stations - 1))


@dataclass(order=True)
class PendingCollective:
    """A sum under way."""

    #: When its next hop may leave or, after the last, when it has ended.
    due: float
    number: int
    hops: list[Hop] = field(compare=False)
    sent: int = 0
    landed: bool = False


class Host:
    """Without a spare core, sums move only when the computing core looks, and at its expense."""

    def __init__(self, network: Network, spare_core: bool) -> None:
        self.network = network
        self.spare_core = spare_core
        self.now = 0.0
        self._core_free = 0.0
        self._link_free = 0.0
        self._flights: list[PendingCollective] = []
        self._started = 0

    def compute(self, ms: float) -> None:
        """Runs a kernel, and then polls."""
        self.now += ms
        if self.spare_core:
            while self._flights and self._flights[0].due <= self.now:
                self._advance(heapq.heappop(self._flights))
            return
        self._core_free = self.now
        due = []
        while self._flights and self._flights[0].due <= self.now:
            due.append(heapq.heappop(self._flights))
        for flight in due:
            self._advance(flight)
        self.now = self._core_free

    def start(self, hops: list[Hop]) -> PendingCollective:
        self._started += 1
        flight = PendingCollective(self.now, self._started, hops)
        self._advance(flight)
        if not self.spare_core:
            self.now = self._core_free
        return flight

    def wait(self, flight: PendingCollective) -> None:
        """All sums advance meanwhile."""
        while not flight.landed:
            self._advance(heapq.heappop(self._flights))
            self.now = max(self.now, self._core_free)

    def _advance(self, flight: PendingCollective) -> None:
        self._core_free = max(self._core_free, flight.due)
        if flight.sent == len(flight.hops):
            flight.landed = True
            return
        hop = flight.hops[flight.sent]
        flight.sent += 1
        leaves = max(self._core_free, self._link_free)
        self._core_free += self.network.core_ms(hop.size)
        self._link_free = leaves + self.network.link_ms(hop.size * hop.senders)
        # The next hop follows the first segment of this one. The end needs the last.
        awaited = hop.size if flight.sent == len(flight.hops) else min(hop.size, SEGMENT)
        under_way = self.network.link_ms(awaited * hop.senders)
        flight.due = leaves + under_way + hop.crossing * self.network.latency_ms
        heapq.heappush(self._flights, flight)
