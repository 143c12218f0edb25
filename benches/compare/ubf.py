"""The rows about UBF buffers."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from report import Table
from sample import Sample, Series
from suite import Suite
from system import Site, System

UBF = Table("UBF")
CALLS = {"Badd": "add", "Bget": "get", "Bchg": "change", "Bnext": "next"}
FIELDS = 40
PASSES = 100
"""Over all the fields in one timed call, so that the clock's own cost is lost."""
VALUE = 16
ROWS = 50_000


class Library(System):
    """It needs no daemon."""

    driver = "ubf"

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self.name = site.name

    def start(self) -> None:
        pass

    def each_field(self, operation: str, size: int, seconds: float) -> Sample:
        return self.drive(operation, size, seconds, depth=PASSES).of(FIELDS * PASSES)

    def fill_table(self, rows: int, seconds: float) -> Series:
        return Series([self.drive("fill-table", VALUE, seconds, depth=rows).of(rows)])


@contextmanager
def libraries(suite: Suite) -> Iterator[list[Library]]:
    with ExitStack() as running:
        yield [running.enter_context(Library(site)) for site in suite.sites()]


def calls(suite: Suite) -> None:
    with libraries(suite) as both:
        for call, operation in CALLS.items():
            results = suite.shortened(0.25).alternate(
                {it.name: partial(it.each_field, operation, VALUE) for it in both}
            )
            work = f"`{call}` on {FIELDS} fields"
            suite.report.compare(UBF, work, results.pop("atmiq"), results, None)


def table(suite: Suite) -> None:
    """It has one round, since a single fill can outlast all those of another row."""
    with libraries(suite) as both:
        results = {it.name: it.fill_table(ROWS, suite.seconds) for it in both}
        small = both[0].fill_table(ROWS // 10, suite.seconds)
    results[f"a table of {ROWS // 10:,}"] = small
    work = f"Adding a row, in a table of {ROWS:,}"
    suite.report.compare(UBF, work, results.pop("atmiq"), results, None)
