"""What a driver measured, and what several rounds of it come to."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import accumulate


@dataclass(frozen=True)
class Sample:
    """One run of a driver."""

    seconds: float
    latencies: Counter[float]
    """How many calls took each number of microseconds."""
    units: float = 1
    """How many messages, fields or bytes a call counts for."""

    @classmethod
    def parse(cls, output: str) -> "Sample":
        seconds, *lines = output.splitlines()
        latencies: Counter[float] = Counter()
        for micros, count in map(str.split, lines):
            latencies[float(micros)] += int(count)
        return cls(float(seconds), latencies)

    @classmethod
    def once(cls, seconds: float, units: float = 1) -> "Sample":
        return cls(seconds, Counter([seconds * 1e6]), units)

    def of(self, units: float) -> "Sample":
        return replace(self, units=units)

    def repeated(self, times: int) -> "Sample":
        latencies = Counter({micros: n * times for micros, n in self.latencies.items()})
        return replace(self, seconds=self.seconds * times, latencies=latencies)

    def without_pauses(self) -> "Sample":
        """Leaves out what one process did between its calls."""
        micros = sum(micros * n for micros, n in self.latencies.items())
        return replace(self, seconds=micros / 1e6)

    @property
    def calls(self) -> int:
        return self.latencies.total()

    @property
    def work(self) -> float:
        return self.calls * self.units


class Series:
    """The rounds of one measurement, taken as one run, so that a rare stall counts."""

    def __init__(self, samples: Iterable[Sample]) -> None:
        self.samples = list(samples)
        self.rates = sorted(s.work / s.seconds for s in self.samples)
        seconds = sum(s.seconds for s in self.samples)
        self.rate = sum(s.work for s in self.samples) / seconds

    def percentile(self, percent: float) -> float:
        pooled = sum((s.latencies for s in self.samples), Counter[float]())
        latencies = sorted(pooled)
        seen = accumulate(pooled[micros] for micros in latencies)
        rank = pooled.total() * percent / 100
        return next(m for m, n in zip(latencies, seen, strict=True) if n >= rank)
