"""What TLS and a PostgreSQL store leave of the rates that the other rows measure."""

from contextlib import ExitStack

from atmiq import Atmiq
from peers import Postgresql
from queues import BUSY, compare_queues, compare_transactions
from report import KIB, Table
from suite import Suite

SIZING = Table(
    "Sizing",
    ("Setup", "Processes", "Enqueue", "Dequeue", "Transaction"),
    text_columns=1,
    page="deployment.md",
)
PLAIN = "SQLite and local clients"


def setups(suite: Suite) -> None:
    site, suite = suite.site, suite.shortened(0.3)
    with ExitStack() as running:
        lone, paired = (running.enter_context(Postgresql(site)) for _ in range(2))
        paired.add_standby()
        remote = Atmiq(site, tls=True)
        daemons = {
            PLAIN: Atmiq(site),
            "Clients over TLS": remote,
            "A PostgreSQL store": Atmiq(site, store=lone.url),
            "The same with a synchronous standby": Atmiq(site, store=paired.url),
        }
        for daemon in daemons.values():
            running.enter_context(daemon)
        running.enter_context(remote.over_tls())
        for processes in (1, BUSY):
            compared = [
                *compare_queues(suite, daemons, KIB, processes, {}).values(),
                compare_transactions(suite, daemons, processes, {}),
            ]
            for name in list(daemons)[1:]:
                shares = (f"{it[name].rate / it[PLAIN].rate:.2f}" for it in compared)
                suite.report.add(SIZING, name, str(processes), *shares)
