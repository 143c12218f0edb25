"""The rows about topics, the Broker and sequencers."""

import secrets
from functools import partial

from atmiq import BATCH, BROKER, Atmiq
from queues import Backlog
from report import KIB, Table
from sample import Sample
from suite import Player, Suite
from system import System

EVENTS = Table("Topics, the Broker and sequencers")
PUBLICATION = 100
RECORDS = 100_000
KEYED = '[topic.records]\nkey = ["/id"]\n'
SEQUENCER = "[sequencer.bench]\n"
SEQUENCED = "SEQUENCER/bench.out"
READER = "BROKER/reader"
LOADED = 5000
"""How many messages a file has for each second of a turn."""


def publish(suite: Suite) -> None:
    def play(system: System, seconds: float) -> Sample:
        operation = "topics:publish" if isinstance(system, Atmiq) else "publish"
        return system.drive(operation, PUBLICATION, seconds, depth=BATCH).of(BATCH)

    with suite.contenders("redis") as systems:
        results = suite.alternate({s.name: partial(play, s) for s in systems})
    work = f"Publish of {PUBLICATION} bytes, {BATCH:,} in flight"
    suite.report.compare(EVENTS, work, results.pop("atmiq"), results)


def query(suite: Suite) -> None:
    with Atmiq(suite.site, KEYED) as atmiq:
        drive = partial(atmiq.drive, depth=RECORDS)
        drive("topics:publish-records", PUBLICATION, calls=1)
        results = suite.shortened(0.3).alternate(
            {
                "atmiq": partial(drive, "topics:query-by-filter", PUBLICATION),
                "a query by key": partial(drive, "topics:query-by-key", PUBLICATION),
            }
        )
    work = f"Query whose filter fixes the key, among {RECORDS:,} records"
    suite.report.compare(EVENTS, work, results.pop("atmiq"), results)


def broker(suite: Suite) -> None:
    with Atmiq(suite.site, BROKER) as atmiq:
        atmiq.drive("broker:subscribe", 1, calls=1)
        gets, dispatches = (
            Backlog(atmiq, KIB, 1, "broker:publish", f"broker:{take}")
            for take in ("get", "dispatch")
        )
        queue = Backlog(atmiq, KIB, 1)
        publishes, _, enqueues = suite.alternate(
            dict(enumerate([gets.put, dispatches.put, queue.put]))
        ).values()
        got, dispatched, dequeues = suite.alternate(
            dict(enumerate([gets.take, dispatches.take, queue.take]))
        ).values()
        atmiq.expect_length(gets.length + dispatches.length, READER)
        atmiq.expect_length(queue.length)
    compare = partial(suite.report.compare, EVENTS)
    compare("`awPublishEvent`", publishes, {"enqueue": enqueues})
    compare("`awGetEvent`", got, {"dequeue": dequeues})
    compare("`awDispatch` for four clients", dispatched, {"dequeue": dequeues})


def hl7_file(messages: int, size: int) -> bytes:
    """They are in order, and from a new sender."""
    sender, text = secrets.token_hex(8), secrets.token_hex(size)
    heads = (
        f"MSH|^~\\&|BENCH|{sender}|||||ADT^A01|{n}|P|2.5|{n}\rNTE|||"
        for n in range(1, messages + 1)
    )
    return "".join(f"{head}{text[: size - len(head) - 1]}\r" for head in heads).encode()


def load_file(daemon: Atmiq, messages: int, size: int) -> Sample:
    file = hl7_file(messages, size)
    sample, _ = daemon.time_command("sequencer", "load", "bench", "-", stdin=file)
    daemon.clear(messages, size, SEQUENCED)
    return sample.of(messages)


def load(suite: Suite) -> None:
    def play(daemon: Atmiq, seconds: float) -> Sample:
        return load_file(daemon, int(LOADED * seconds), KIB)

    with suite.builds(SEQUENCER) as daemons:
        players: dict[str, Player] = {d.name: partial(play, d) for d in daemons}
        results = suite.alternate(players)
    work = "`atmiq sequencer load`, in messages"
    suite.report.compare(EVENTS, work, results.pop("atmiq"), results)
