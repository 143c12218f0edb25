"""Markdown tables: each measurement as it ends, then all the targets."""

from collections.abc import Iterable, Sequence

from sample import Series

PERCENTILES = (50, 99, 99.9)
LATENCY_TITLES = [f"p{percent} µs" for percent in PERCENTILES]


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def spread(median: float, ordered: Sequence[float]) -> str:
    return f"{number(median)} ({number(ordered[0])} to {number(ordered[-1])})"


def latencies(series: Series) -> list[str]:
    return [number(series.percentile(percent)) for percent in PERCENTILES]


class Report:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.targets: list[list[str]] = []

    def say(self, *lines: str) -> None:
        self.lines += [*lines, ""]
        print(*lines, "", sep="\n", flush=True)

    def table(
        self,
        title: str,
        columns: list[str],
        rows: Iterable[list[str]],
        text_columns: int = 1,
    ) -> None:
        head, *body = (f"| {' | '.join(row)} |" for row in [columns, *rows])
        rule = "|---" * text_columns + "|--:" * (len(columns) - text_columns) + "|"
        self.say(f"### {title}", "", head, rule, *body)

    def rates(self, title: str, unit: str, results: dict[str, Series]) -> None:
        self.table(
            title,
            ["System", f"{unit}: median (range)", *LATENCY_TITLES],
            (
                [name, spread(series.rate, series.rates), *latencies(series)]
                for name, series in results.items()
            ),
        )

    def at_least(self, work: str, measure: str, value: float, target: float) -> None:
        self.judge(work, measure, value, f"≥ {target:g}", holds=value >= target)

    def at_most(self, work: str, measure: str, value: float, target: float) -> None:
        self.judge(work, measure, value, f"≤ {target:g}", holds=value <= target)

    def judge(
        self, work: str, measure: str, value: float, target: str, *, holds: bool
    ) -> None:
        verdict = "yes" if holds else "**no**"
        self.targets.append([work, measure, number(value), target, verdict])

    def note(self, work: str, measure: str, value: float) -> None:
        self.targets.append([work, measure, number(value), "", ""])

    def conclude(self) -> None:
        columns = ["Work", "Measure", "Result", "Target", "Holds"]
        self.table("Targets", columns, self.targets, text_columns=2)
