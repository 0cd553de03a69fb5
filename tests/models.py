"""Models and helpers that several test files use."""

from typing import NamedTuple

import numpy as np

import aurora


def rows(result, table):
    return [tuple(row.values()) for row in result.tables[table].to_pylist()]


def answer(result):
    """Everything in a result that must not depend on where it ran."""
    tables = {name: rows(result, name) for name in result.tables}
    return result.events, result.digest, result.end_time, repr(result.summary), tables


def single(cls, count=1, lookahead=1.0, **fields):
    model = aurora.Model(lookahead)
    model.add(cls, count, **fields)
    return model


class Job(NamedTuple):
    born: float
    hops: int
    weight: float


class Timeout(NamedTuple):
    pass


class Done(NamedTuple):
    age: float
    visits: int


@aurora.compiled
class Shop(aurora.LP):
    """Has every kind of state that a checkpoint must carry."""

    size: int = 1
    weights: np.ndarray = aurora.shared([0.5, 1.0, 1.5])
    visits: np.ndarray = np.zeros(3, np.int32)
    waiting: aurora.Fifo[Job]
    timeout: int = 0

    def on_start(self):
        for hops in range(3):
            self.send(self.id, self.rng.random(), Job(0.0, hops, self.weights[hops]))

    def on_job(self, job: Job):
        self.visits[job.hops % 3] += 1
        self.waiting.append(job)
        self.level("waiting", len(self.waiting) * 0.1)
        self.tally("withdrawn", self.cancel(self.timeout))
        self.timeout = self.send(self.id, self.rng.exponential(0.7), Timeout())

    def on_timeout(self, timeout: Timeout):
        while self.waiting:
            job = self.waiting.popleft()
            self.record(Done(self.now - job.born, self.visits.sum()))
            delay = 1.0 + self.rng.exponential(job.weight)
            self.send(self.rng.integers(self.size), delay, job._replace(hops=job.hops + 1))
        self.level("waiting", 0)


class Ledger:
    def __init__(self, owner):
        self.owner, self.rng, self.lines = owner, owner.rng, []

    def note(self):
        self.lines.append((self.owner.now, self.rng.random()))


class Audit(NamedTuple):
    note: str
    last: float | None


class Auditor(aurora.LP):
    """Plain, with state that points back at the LP and its generator."""

    shops: int = 1

    def on_start(self):
        self.ledger = Ledger(self)
        self.send(self.id, 1.0, {"round": 0})

    def on_note(self, note: dict):
        assert self.ledger.owner is self
        self.ledger.note()
        self.record(Audit(f"round {note['round']}", self.ledger.lines[-1][1]))
        self.send(self.rng.integers(self.shops), 2.0, Job(self.now, 0, 1.0))
        self.send(self.id, 7.0, {"round": note["round"] + 1})


def town(shops=12):
    model = single(Shop, shops, size=shops)
    model.add(Auditor, 2, shops=shops)
    return model
