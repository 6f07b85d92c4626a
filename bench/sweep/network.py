"""The time that sums take between hosts, by a simulation of one host.

All hosts do the same at the same moment. So a message that leaves this host stands for one that
arrives from its neighbour, and one link and one core tell the whole story:

  core  ─[backward]─[pack]─[backward]─[pack]─ ─ ─ waits ─ ─ ─[optimizer]
  link              [bucket 0, hop 0][bucket 1, hop 0][bucket 0, hop 1]...

A sum is a chain of *hops*, each of which may leave once the one before it has arrived. The link
sends hops in the order in which they come, so a small sum queues behind large ones. Only hops on
other connections than the ring's do not: they share the link with it.
"""

from __future__ import annotations

import heapq
import math
from dataclasses import dataclass, field, replace

from .plans import Action
from .units import plural, show_ms, show_rate

# These are those of collectives/engine.cpp, schedule.hpp and algorithms.cpp.
SEGMENT = 60 << 10
SEGMENTS = {"tcp": SEGMENT, "rdma": 512 << 10}
WAVE_SEGMENTS = 8
WAVE = WAVE_SEGMENTS * SEGMENT
LONGEST_DOUBLING = 64 << 10
WORTH_A_ROUND = 32 << 10
#: The bytes of an f32.
ELEMENT = 4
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
    #: The most bytes in a message.
    segment: int = SEGMENT

    def describe(self, ranks_per_host: int) -> str:
        return (
            f"{plural(ranks_per_host, 'rank')} a host, {show_rate(self.bandwidth)}, "
            f"{show_ms(self.latency_ms)} latency"
        )

    def link_ms(self, size: float) -> float:
        return 8e3 * size / (PAYLOAD * self.bandwidth)

    def core_ms(self, size: float) -> float:
        return math.ceil(size / self.segment) * self.message_ms + 8e3 * size / self.core_rate


@dataclass(frozen=True)
class Hop:
    #: What one rank sends, and how many ranks of the host do so at once.
    size: float
    senders: float = 1
    #: The share of such hops that go between hosts.
    crossing: float = 1
    #: Whether it goes to another host than the ring's next, and so on a connection of its own.
    aside: bool = False
    #: The share of the ranks that have anything to send. A tiny sum has fewer elements than ranks.
    busy: float = 1


@dataclass(frozen=True)
class Cluster:
    ranks: int
    ranks_per_host: int
    #: As --collective.
    collective: str = "auto"

    @property
    def hosts(self) -> int:
        return math.ceil(self.ranks / self.ranks_per_host)

    def hops(self, action: Action, segment: int) -> list[Hop]:
        if action.kind == "all_gather":
            return self.gather(action.bytes, segment)
        return self.sum(action.bytes, action.packed, action.kind == "reduce_scatter", segment)

    def gather(self, size: float, segment: int = SEGMENT) -> list[Hop]:
        """An all-gather. Small shares go by dissemination, among all ranks."""
        each = math.ceil(self.ranks / self.hosts)
        if self.collective != "auto" or self.hosts == 1 or size > WORTH_A_ROUND * self.hosts / each:
            return self.ring(size, 1, segment)
        distances = [1 << power for power in range((self.ranks - 1).bit_length())]
        return [
            Hop(size * min(d, self.ranks - d) / self.ranks, senders=min(d, self.ranks - d, each))
            for d in distances
        ]

    def doubles(self, size: float, packed: bool) -> bool:
        return self.collective == "auto" and not packed and size <= LONGEST_DOUBLING

    def sum(
        self, size: float, packed: bool = False, scatters: bool = False, segment: int = SEGMENT
    ) -> list[Hop]:
        """An all-reduce or a reduce-scatter, as collectives/algorithms.cpp chooses it."""
        if self.doubles(size, packed):
            rounds = self.hosts.bit_length() - 1
            # Hosts past the last power of two hand their part in, and get the sum back. One of
            # those two hops overlaps a round, unless such hosts are many.
            extra = self.hosts - (1 << rounds)
            hops = max(rounds + 1, (extra - 1).bit_length() + 2) if extra else rounds
            return [Hop(size, aside=number > 0) for number in range(hops)]
        return self.ring(size / 2 if packed else size, 1 if scatters else 2, segment)

    def ring(self, size: float, halves: int, segment: int) -> list[Hop]:
        """One half is a reduce-scatter or an all-gather. Each wave goes through all rounds."""
        share = size / self.ranks
        waves = math.ceil(share / (WAVE_SEGMENTS * segment))
        if self.collective in ("ring", "mpi"):
            # On one host its messages cross no link, but they still cost the cores.
            links = 0 if self.hosts == 1 else 1
            hop, stations = Hop(share / waves, links, links * self.hosts / self.ranks), self.ranks
        else:
            hop, stations = Hop(share / waves, senders=self.ranks / self.hosts), self.hosts
        hop = replace(hop, busy=min(share / ELEMENT, 1))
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
        self._aside_free = 0.0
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
        leaves = max(self._core_free, self._aside_free if hop.aside else self._link_free)
        on_core = self.network.core_ms(hop.size)
        passed_on = self._core_free + on_core
        self._core_free += hop.busy * on_core
        on_link = self.network.link_ms(hop.size * hop.senders)
        # While the ring has the link too, a hop beside it gets half.
        shared = min(max(self._link_free - leaves, 0), on_link)
        self._link_free = max(self._link_free, leaves) + on_link
        if hop.aside:
            self._aside_free = leaves + on_link + shared
        # The next hop follows the first segment of this one. The end needs the last.
        awaited = (
            hop.size if flight.sent == len(flight.hops) else min(hop.size, self.network.segment)
        )
        under_way = self.network.link_ms(awaited * hop.senders) + shared
        flight.due = max(leaves + under_way + hop.crossing * self.network.latency_ms, passed_on)
        heapq.heappush(self._flights, flight)
