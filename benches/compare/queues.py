"""The rows about enqueues, dequeues and transactions."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

from atmiq import Atmiq
from peers import PEERS, Floors
from report import KIB, MIB, Table, counted, number, rate_and_range
from sample import Sample, Series
from suite import Player, Suite
from system import System

PEER_NAMES = [peer.name for peer in PEERS.values()]
QUEUES = Table(
    "Queues",
    ("Call", "Processes", "atmiq", *PEER_NAMES, "Sync")
    + ("÷ best peer", "÷ Redis", "÷ sync"),
    text_columns=1,
)
PERCENTILES = (50, 99, 99.9)
LATENCY = Table("Latency", ("Call", "Percentile", "atmiq", "Redis", "Redis ÷ atmiq"))
TRANSACTIONS = Table("Transactions")
MESSAGES = Table("Large, volatile and cold messages")

BUSY = 32
STOCK = 2000
"""How many messages are queued while transactions take and put."""
VOLATILE_CALLS = 200_000
"""Their bodies fit the default max_volatile_bytes."""
COLD_MESSAGES = 100_000
"""Enough for one process to dequeue for a second."""


@dataclass
class Backlog:
    """It grows through all the rounds of puts, and only then is it taken."""

    system: System
    size: int
    processes: int
    put_with: str = "enqueue"
    take_with: str = "dequeue"
    length: int = 0
    rounds: deque[int] = field(default_factory=deque)

    def put(self, seconds: float) -> Sample:
        drive = partial(self.system.drive, processes=self.processes)
        sample = drive(self.put_with, self.size, seconds)
        self.rounds.append(sample.calls)
        self.length += sample.calls
        return sample

    def take(self, seconds: float) -> Sample:
        drive = partial(self.system.drive, processes=self.processes)
        sample = drive(self.take_with, self.size, seconds, calls=self.rounds.popleft())
        self.length -= sample.calls
        self.system.tidy()
        return sample


def put_and_take(
    suite: Suite, backlogs: Mapping[str, Backlog], floors: Mapping[str, Player]
) -> dict[str, dict[str, Series]]:
    """By operation, then name."""
    puts = {name: backlog.put for name, backlog in backlogs.items()}
    takes = {name: backlog.take for name, backlog in backlogs.items()}
    return {
        "enqueue": suite.alternate({**puts, **floors}),
        "dequeue": suite.alternate({**takes, **floors}),
    }


def compare_queues(
    suite: Suite,
    systems: Mapping[str, System],
    size: int,
    processes: int,
    floors: Mapping[str, Player],
) -> dict[str, dict[str, Series]]:
    backlogs = {name: Backlog(each, size, processes) for name, each in systems.items()}
    results = put_and_take(suite, backlogs, floors)
    for backlog in backlogs.values():
        backlog.system.clear(backlog.length, size)
    return results


def queue_cells(results: dict[str, Series]) -> list[str]:
    ours, rates = results["atmiq"], {name: s.rate for name, s in results.items()}
    others = [rates.get(name, 0) for name in (*PEER_NAMES, "sync")]
    against = [max(others[:-1]), rates.get("Redis", 0), rates["sync"]]
    return [
        rate_and_range(ours, scale=1e-3),
        *(number(rate / 1000) if rate else "" for rate in others),
        *(number(ours.rate / rate) if rate else "" for rate in against),
    ]


def queues(suite: Suite) -> None:
    with suite.contenders(*PEERS) as contenders, Floors(suite.site) as floors:
        systems = {system.name: system for system in contenders}
        for processes in suite.processes:
            sync = {"sync": floors.sync}
            compared = compare_queues(suite, systems, KIB, processes, sync)
            for operation, results in compared.items():
                cells = queue_cells(results)
                suite.report.add(QUEUES, operation, str(processes), *cells)
                del results["sync"]
                suite.charted.setdefault(operation, {})[processes] = results
    for operation, by_processes in suite.charted.items():
        if "Redis" in (results := by_processes.get(BUSY, {})):
            for percent in PERCENTILES:
                ours, redis = (
                    results[n].percentile(percent) for n in ("atmiq", "Redis")
                )
                cells = [
                    number(ours / 1000),
                    number(redis / 1000),
                    number(redis / ours),
                ]
                suite.report.add(LATENCY, operation, f"p{percent}", *cells)


def compare_transactions(
    suite: Suite,
    systems: Mapping[str, System],
    processes: int,
    floors: Mapping[str, Player],
) -> dict[str, Series]:
    def play(system: System, seconds: float) -> Sample:
        sample = system.drive("transaction", KIB, seconds, processes=processes)
        system.tidy()
        return sample

    for system in systems.values():
        system.drive("enqueue", KIB, processes=BUSY, calls=STOCK)
    players = {name: partial(play, system) for name, system in systems.items()}
    results = suite.alternate({**floors, **players})
    for system in systems.values():
        system.clear(STOCK, KIB)
    return results


def transaction(suite: Suite) -> None:
    with suite.contenders("postgresql") as contenders, Floors(suite.site) as floors:
        systems = {system.name: system for system in contenders}
        for processes in (1, BUSY):
            sync = {"sync": floors.sync}
            results = compare_transactions(suite, systems, processes, sync)
            work = counted(processes)
            suite.report.compare(TRANSACTIONS, work, results.pop("atmiq"), results)


def large(suite: Suite) -> None:
    with Atmiq(suite.site) as atmiq, Floors(suite.site) as floors:
        floor = {"plain synced writes": floors.plain_writes}
        compared = compare_queues(suite, {"atmiq": atmiq}, MIB, 1, floor)
    for operation, results in compared.items():
        ours = results.pop("atmiq")
        suite.report.compare(MESSAGES, f"1 MiB {operation}", ours, results, " MiB/s")


def volatile(suite: Suite) -> None:
    def play(seconds: float) -> Sample:
        put = atmiq.drive("enqueue-volatile", KIB, seconds, calls=VOLATILE_CALLS)
        atmiq.clear(put.calls, KIB)
        return put

    with Atmiq(suite.site) as atmiq, Floors(suite.site) as floors:
        results = suite.shortened(0.5).alternate({"atmiq": play, "trip": floors.trip})
    suite.report.compare(MESSAGES, "Volatile enqueue", results.pop("atmiq"), results)


def cold(suite: Suite) -> None:
    """The bodies are in neither the daemon's memory nor the kernel's."""
    left = int(2 * COLD_MESSAGES * suite.seconds * (suite.rounds + 1))

    def take_cold(processes: int, seconds: float) -> Sample:
        nonlocal left
        atmiq.drop_page_cache()
        calls = int(COLD_MESSAGES * seconds)
        sample = atmiq.drive("dequeue", KIB, seconds, processes=processes, calls=calls)
        left -= sample.calls
        return sample

    with Atmiq(suite.site) as atmiq, Floors(suite.site) as floors:
        atmiq.fill("plain", left, KIB)
        atmiq.restart()
        for processes in (1, BUSY):
            players: dict[str, Player] = {"atmiq": partial(take_cold, processes)}
            results = suite.alternate(players | {"sync": floors.sync})
            work = f"Dequeue of a cold backlog, {counted(processes)}"
            suite.report.compare(MESSAGES, work, results.pop("atmiq"), results)
        atmiq.expect_length(left)
