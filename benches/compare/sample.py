"""What a driver measured, and what several rounds of it come to."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate
from statistics import median


@dataclass(frozen=True)
class Sample:
    """One run of a driver."""

    seconds: float
    latencies: Counter[float]
    """How many calls took each number of microseconds."""

    @classmethod
    def parse(cls, output: str) -> "Sample":
        seconds, *lines = output.splitlines()
        latencies: Counter[float] = Counter()
        for micros, count in map(str.split, lines):
            latencies[float(micros)] += int(count)
        return cls(float(seconds), latencies)

    @property
    def calls(self) -> int:
        return self.latencies.total()

    @property
    def mean_latency(self) -> float:
        return sum(micros * n for micros, n in self.latencies.items()) / self.calls


class Series:
    """The rounds of one measurement. Each call counts as `units` messages or bytes."""

    def __init__(self, samples: Iterable[Sample], units: float = 1) -> None:
        self.samples = list(samples)
        self.rates = sorted(units * s.calls / s.seconds for s in self.samples)
        self.rate = median(self.rates)
        self.mean_latencies = sorted(s.mean_latency for s in self.samples)
        self.mean_latency = median(self.mean_latencies)

    def percentile(self, percent: float) -> float:
        """Over the calls of all rounds, so that a rare stall counts."""
        pooled = sum((s.latencies for s in self.samples), Counter[float]())
        latencies = sorted(pooled)
        seen = accumulate(pooled[micros] for micros in latencies)
        rank = pooled.total() * percent / 100
        return next(m for m, n in zip(latencies, seen, strict=True) if n >= rank)
