"""The rows about service calls and automatic queues, and the one about a crowd."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from atmiq import Atmiq
from peers import Floors, Postgresql
from queues import BUSY, compare_queues, compare_transactions
from report import KIB, MIB, Table
from sample import Sample, Series
from suite import Player, Suite

SERVICES = Table("Services")
CROWD = Table("Many clients")
MANY = 200
SERVERS = 2
FORWARDING = f"""
[space.QSPACE.queue.REPLIES]
[space.QSPACE.queue.REQUESTS]
forward_to = "ECHO"
workers = {3 * SERVERS}
"""


def call(suite: Suite) -> None:
    writes: list[Sample] = []

    def call_beside_writer(seconds: float) -> Sample:
        with atmiq.awake(), ThreadPoolExecutor() as threads:
            writer = threads.submit(atmiq.drive, "enqueue", KIB, seconds)
            sample = atmiq.drive("call", KIB, seconds)
            writes.append(writer.result())
            return sample

    with Atmiq(suite.site) as atmiq, Floors(suite.site) as floors:
        atmiq.start_servers("echo_server", 1)
        players: dict[str, Player] = {
            "alone": partial(atmiq.drive, "call", KIB),
            "beside": call_beside_writer,
            "trip": floors.trip,
            "sync": floors.sync,
        }
        alone, beside, trip, sync = suite.alternate(players).values()
        atmiq.expect_length(sum(sample.calls for sample in writes))
    compare = partial(suite.report.compare, SERVICES)
    compare("`tpcall`", alone, {"trip": trip})
    compare("`tpcall` beside a durable writer", beside, {"`tpcall` alone": alone})
    compare("That writer's enqueues", Series(writes[1:]), {"sync": sync})


def compare_calls(
    suite: Suite, daemons: list[Atmiq], size: int, processes: int, servers: int
) -> dict[str, Series]:
    for daemon in daemons:
        daemon.start_servers("echo_server", servers)
    return suite.alternate(
        {d.name: partial(d.drive, "call", size, processes=processes) for d in daemons}
    )


def large_call(suite: Suite) -> None:
    with suite.builds() as daemons:
        results = compare_calls(suite.shortened(0.5), daemons, MIB, 1, 1)
    suite.report.compare(SERVICES, "1 MiB `tpcall`", results.pop("atmiq"), results)


def request_and_reply(atmiq: Atmiq, seconds: float) -> Sample:
    sample = atmiq.drive("request-and-reply", KIB, seconds, processes=BUSY)
    atmiq.expect_length(0, "QSPACE")
    return sample


def forward(suite: Suite) -> None:
    with Atmiq(suite.site, FORWARDING) as atmiq, Floors(suite.site) as floors:
        atmiq.start_servers("echo_server", SERVERS)
        players: dict[str, Player] = {"atmiq": partial(request_and_reply, atmiq)}
        results = suite.alternate(players | {"sync": floors.sync})
    work = "Request and reply through an automatic queue"
    suite.report.compare(SERVICES, work, results.pop("atmiq"), results)


def forward_with_database(suite: Suite) -> None:
    def insert(player: Player, seconds: float) -> Sample:
        sample = player(seconds)
        database.clear(sample.calls, KIB)
        return sample

    with Postgresql(suite.site) as database:
        resource = f'[resource.bench]\npostgresql = "{database.address}"\n'
        with Atmiq(suite.site, FORWARDING + resource) as atmiq:
            atmiq.start_servers("database_server", SERVERS)
            ours = partial(request_and_reply, atmiq)
            own = partial(database.drive, "two-phase-commit", KIB, processes=SERVERS)
            results = suite.alternate(
                {
                    "atmiq": partial(insert, ours),
                    "PostgreSQL's prepare and commit": partial(insert, own),
                }
            )
    work = "The same with a PostgreSQL branch"
    suite.report.compare(SERVICES, work, results.pop("atmiq"), results)


def crowd(suite: Suite) -> None:
    with suite.builds() as daemons:
        systems = {daemon.name: daemon for daemon in daemons}
        compared = compare_queues(suite, systems, KIB, MANY, {})
        compared["transaction"] = compare_transactions(suite, systems, MANY, {})
        compared["`tpcall`"] = compare_calls(suite, daemons, KIB, MANY, SERVERS)
    for work, results in compared.items():
        suite.report.compare(CROWD, work, results.pop("atmiq"), results)
