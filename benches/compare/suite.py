"""The settings of a run, and the taking of turns."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Self, TypeVar

from atmiq import Atmiq
from peers import PEERS
from report import Report
from sample import Sample, Series
from system import Site, System

Key = TypeVar("Key")
Player = Callable[[float], Sample]
"""Takes a turn of so many seconds."""

WARM_UP = 0.25
"""The length of a first round that is not counted, as a share of a real one."""


@dataclass
class Suite:
    site: Site
    baseline: Callable[[], Site | None]
    """A function, since it may have to build one."""
    peers: list[str]
    processes: list[int]
    rounds: int
    seconds: float
    backlog: int
    report: Report = field(default_factory=Report)
    charted: dict[str, dict[int, dict[str, Series]]] = field(default_factory=dict)
    """By operation, then number of processes, then system."""

    def sites(self) -> list[Site]:
        return [site for site in (self.site, self.baseline()) if site]

    @contextmanager
    def contenders(self, *suitable: str) -> Iterator[list[System]]:
        """atmiq, then those of the `suitable` peers that were chosen."""
        kinds: list[type[System]] = [Atmiq]
        kinds += [PEERS[peer] for peer in suitable if peer in self.peers]
        with ExitStack() as running:
            yield [running.enter_context(kind(self.site)) for kind in kinds]

    @contextmanager
    def builds(self, config: str = "") -> Iterator[list[Atmiq]]:
        """atmiq, then the baseline if there is one."""
        with ExitStack() as running:
            yield [running.enter_context(Atmiq(site, config)) for site in self.sites()]

    def shortened(self, share: float) -> Self:
        """For work that is steady, and puts nothing off."""
        return replace(self, seconds=self.seconds * share)

    def alternate(self, players: Mapping[Key, Player]) -> dict[Key, Series]:
        """Each round has another player go first."""
        for player in players.values():
            player(self.seconds * WARM_UP)
        samples: dict[Key, list[Sample]] = {key: [] for key in players}
        order = list(players)
        for _ in range(self.rounds):
            for key in order:
                samples[key].append(players[key](self.seconds))
            order.append(order.pop(0))
        return {key: Series(rounds) for key, rounds in samples.items()}
