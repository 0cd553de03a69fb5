"""Confidence intervals, and how many replications it takes to narrow them."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from aurora.experiments.study import Outputs

CONFIDENCE = 0.95
# With fewer, a variance that is small by chance would often stop a point too soon.
LEAST_REPLICATIONS = 10
# A variance from few runs is not trusted further than this.
MOST_GROWTH = 4


class Interval(NamedTuple):
    mean: float
    std: float
    low: float
    high: float
    n: int


def interval(values: Iterable[float | None]) -> Interval:
    """Student's, over the values that are not None or NaN."""
    from scipy.special import stdtrit

    known = [value for value in values if value is not None and value == value]
    if not (n := len(known)):
        return Interval(math.nan, math.nan, math.nan, math.nan, 0)
    is_finite = all(map(math.isfinite, known))
    mean = known[0] if min(known) == max(known) else (math.fsum if is_finite else sum)(x / n for x in known)
    if n == 1 or not is_finite:
        return Interval(mean, math.nan, math.nan, math.nan, n)
    std = math.dist(known, [mean] * n) / math.sqrt(n - 1)
    half = float(stdtrit(n - 1, (1 + CONFIDENCE) / 2)) * std / math.sqrt(n)
    return Interval(mean, std, mean - half, mean + half, n)


class Precision:
    """The most that each output's interval may reach to either side: a number, or a share of its mean."""

    def __init__(self, given: Mapping[str, float | str]) -> None:
        if not (isinstance(given, Mapping) and given):
            raise TypeError(
                f'precision must map outputs to half-widths, as in {{"wait": "5%"}}, not {given!r}'
            )
        self.goals: dict[str, tuple[float, bool]] = {}
        for name, goal in given.items():
            text = str(goal).strip()
            try:
                size = float(text.removesuffix("%"))
            except ValueError:
                size = math.nan
            if not 0 < size < math.inf:
                raise ValueError(f'the precision of {name} must be above 0, as in 0.1 or "5%", not {goal!r}')
            self.goals[name] = size, text.endswith("%")

    def shortfall(self, runs: list[Outputs]) -> float:
        """How many times too wide the worst interval is."""
        worst = 0.0
        for name, (size, is_relative) in self.goals.items():
            found = interval(outputs.get(name) for outputs in runs)
            half, goal = found.high - found.mean, size * abs(found.mean) / 100 if is_relative else size
            # No share of a mean of 0 will do: a rare event may just not have happened yet.
            worst = max(worst, 0.0 if half <= goal > 0 else half / goal if half > goal > 0 else math.inf)
        return worst

    def next_count(self, runs: list[Outputs], count: int) -> int:
        """It depends on the outputs alone, so a sweep stops at the same count wherever it runs."""
        shortfall = min(self.shortfall(runs), MOST_GROWTH**0.5) if runs else 0.0
        return math.ceil(count * max(shortfall**2, 1.1)) if shortfall else count
