"""The replications that each point of a sweep is to have."""

from collections.abc import Iterable, Mapping, Sequence

from aurora.experiments import design
from aurora.experiments.design import MOST_RUNS, SEED_BITS
from aurora.experiments.intervals import LEAST_REPLICATIONS, Precision
from aurora.experiments.journal import Journal
from aurora.experiments.study import Trial
from aurora.grid.request import whole
from aurora.host.config import suggest


class Plan:
    def __init__(
        self,
        points: int,
        replications: int | Iterable[int],
        precision: Mapping[str, float | str] | None,
        most: int | None,
    ) -> None:
        self._precision = None if precision is None else Precision(precision)
        if most is not None and precision is None:
            raise ValueError("max_replications is for a sweep with a precision")
        first: Sequence[int]
        if isinstance(replications, Iterable) and not isinstance(replications, str):
            first = sorted({whole("a replication", k, 0, 2**SEED_BITS - 1) for k in replications})
            if precision or not first:
                raise ValueError("a list of replications must not be empty, or go with a precision")
        else:
            first = range(whole("replications", replications, 1, MOST_RUNS))
        self.most = len(first)
        if precision:
            most = max(1000, len(first)) if most is None else most
            self.most = whole("max_replications", most, max(len(first), 2), MOST_RUNS)
            first = range(min(max(len(first), LEAST_REPLICATIONS), self.most))
        design.check_size(points * self.most)
        self.replications = [first] * points
        self.imprecise: list[int] = []
        self._open = list(range(points if precision else 0))

    def missing(self, keys: list[bytes], journal: Journal, seed: int) -> list[Trial]:
        """Replication by replication, so that an interrupted sweep has some of every point.

        Nor can a point that always crashes then use up the crashes that a sweep may have.
        """
        while True:
            pairs = enumerate(zip(keys, self.replications, strict=True))
            absent = sorted((k, index) for index, (key, ks) in pairs for k in ks if not journal.has(key, k))
            if absent or not self._open:
                seeds = design.seeds_of(seed, (k for k, _ in absent))
                return [(index, k, each) for (k, index), each in zip(absent, seeds, strict=True)]
            self._extend(keys, journal)

    def _extend(self, keys: list[bytes], journal: Journal) -> None:
        assert self._precision is not None
        names = {name for key in keys for outputs in journal.outputs[key].values() for name in outputs}
        for name in self._precision.goals.keys() - names if names else ():
            raise ValueError(
                f"precision names {name}, which is not an output; {suggest(name, sorted(names))}"
            )
        undecided, self._open = self._open, []
        for index in undecided:
            done, ks = journal.outputs[keys[index]], self.replications[index]
            count = self._precision.next_count([done[k] for k in ks if k in done], len(ks))
            if count > len(ks):
                (self.imprecise if len(ks) == self.most else self._open).append(index)
                self.replications[index] = range(min(count, self.most))
