"""The settings of a run, and the taking of turns."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

from atmiq import Atmiq
from peers import PEERS
from report import Report
from sample import Series
from system import Site, System

Player = TypeVar("Player")
Result = TypeVar("Result")

WARM_UP = 0.25
"""The length of a first round that is not counted, as a share of a real one."""


@dataclass
class Suite:
    site: Site
    rows: list[str]
    peers: list[str]
    processes: list[int]
    rounds: int
    seconds: float
    depth: int
    backlog: int
    report: Report = field(default_factory=Report)
    charted: dict[str, dict[int, dict[str, Series]]] = field(default_factory=dict)
    """By operation, then number of processes, then system."""

    @contextmanager
    def contenders(self, *suitable: str) -> Iterator[list[System]]:
        """atmiq, then those of the `suitable` peers that were chosen."""
        kinds: list[type[System]] = [Atmiq]
        kinds += [PEERS[peer] for peer in suitable if peer in self.peers]
        with ExitStack() as running:
            yield [running.enter_context(kind(self.site)) for kind in kinds]

    def alternate(
        self, players: Sequence[Player], play: Callable[[Player, float], Result]
    ) -> list[list[Result]]:
        """Gives each player's results. Each round has another go first."""
        for player in players:
            play(player, self.seconds * WARM_UP)
        results: list[list[Result]] = [[] for _ in players]
        for first in range(self.rounds):
            for turn in range(first, first + len(players)):
                index = turn % len(players)
                results[index].append(play(players[index], self.seconds))
        return results
