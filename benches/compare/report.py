"""Markdown tables, as the manual has them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from sample import Series
from system import BenchError

KIB = 1 << 10
MIB = 1 << 20


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:.3g}"


def counted(processes: int) -> str:
    return "1 process" if processes == 1 else f"{processes} processes"


def sized(size: int) -> str:
    for unit, name in ((MIB, "MiB"), (KIB, "KiB")):
        if size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size} bytes"


def duration(seconds: float) -> str:
    for unit, name in ((1, "s"), (1e-3, "ms"), (1e-6, "µs")):
        if seconds >= unit:
            return f"{number(seconds / unit)} {name}"
    return f"{number(seconds * 1e9)} ns"


def rate_and_range(series: Series, unit: str = "", scale: float = 1) -> str:
    rate, least, most = (
        number(rate * scale)
        for rate in (series.rate, series.rates[0], series.rates[-1])
    )
    return f"{rate}{unit}" + (f" ({least} to {most})" if least != most else "")


@dataclass(frozen=True)
class Table:
    """It is the first table under the heading `title` of a page."""

    title: str
    columns: tuple[str, ...] = ("Work", "Against", "atmiq", "The other", "Ratio")
    text_columns: int = 2
    page: str = "performance.md"

    def head(self) -> list[str]:
        numbers = len(self.columns) - self.text_columns
        rule = "|---" * self.text_columns + "|--:" * numbers + "|"
        return [line(*self.columns), rule]


def line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


@dataclass
class Report:
    tables: dict[Table, list[str]] = field(default_factory=dict)
    latest: Table | None = None
    shown: list[Series] = field(default_factory=list)

    def add(self, table: Table, *cells: str) -> None:
        if table != self.latest:
            print(f"\n## {table.title}\n", *table.head(), sep="\n")
        self.latest = table
        self.tables.setdefault(table, []).append(line(*cells))
        print(line(*cells), flush=True)

    def compare(
        self,
        table: Table,
        work: str,
        ours: Series,
        others: Mapping[str, Series],
        unit: str | None = "/s",
    ) -> None:
        """Gives a row for each of `others`. With no `unit` it shows times, not rates."""

        def figure(series: Series) -> str:
            if series in self.shown:
                return ""
            self.shown.append(series)
            if unit is None:
                return duration(1 / series.rate)
            is_ours = series is ours
            return (
                rate_and_range(series, unit) if is_ours else number(series.rate) + unit
            )

        for name, other in others.items():
            ratio = number(ours.rate / other.rate)
            self.add(table, work, name, figure(ours), figure(other), ratio)
        if not others:
            self.add(table, work, "", figure(ours), "", "")

    def write_into(self, manual: Path) -> None:
        for table, rows in self.tables.items():
            page = manual / table.page
            text = page.read_text(encoding="utf-8")
            place = rf"^#+ {re.escape(table.title)}\n(?:(?![#|]).*\n)*((?:\|.*\n)+)"
            found = re.search(place, text, re.MULTILINE)
            if not found:
                raise BenchError(f"{page} has no table under '{table.title}'")
            lines = "\n".join([*table.head(), *rows, ""])
            text = text[: found.start(1)] + lines + text[found.end(1) :]
            page.write_text(text, encoding="utf-8")
