"""What each feature costs, in one process: 1,024 LPs with 16 events each. Prints a Markdown table."""

import dataclasses
import statistics
from typing import NamedTuple

import aurora

LPS = 1024


class Numbers(NamedTuple):
    count: int
    start: float
    end: float
    kind: int


class Text(NamedTuple):
    name: str
    value: float


@dataclasses.dataclass
class Thing:
    count: int


def pass_on(lp, payload=None):
    lp.send(lp.rng.integers(LPS), 1.0 + lp.rng.exponential(), payload)


def observe(lp, _):
    lp.tally("tally", lp.now)
    lp.level("level", lp.now)
    pass_on(lp)


def withdraw(lp, _):
    lp.cancel(lp.send(lp.id, 50.0))
    pass_on(lp)


def record_numbers(lp, _):
    lp.record(Numbers(1, lp.now, 2.0, 3))
    pass_on(lp)


def record_text(lp, _):
    lp.record(Text("name", lp.now))
    pass_on(lp)


# The handler, and whether it compiles.
WORKLOADS = {
    "Send to a random LP": (lambda lp, _: pass_on(lp), True),
    "with all times tied": (lambda lp, _: lp.send(lp.rng.integers(LPS), 2.0), True),
    "with a payload of four numbers": (lambda lp, _: pass_on(lp, Numbers(1, lp.now, 2.0, 3)), True),
    "with a string payload": (lambda lp, _: pass_on(lp, "text"), False),
    "with a dataclass payload": (lambda lp, _: pass_on(lp, Thing(1)), False),
    "and a tally and a level": (observe, True),
    "and a send that is cancelled": (withdraw, True),
    "and a record of four numbers, to Parquet": (record_numbers, True),
    "and a record with a string, to Parquet": (record_text, False),
}


def start(lp):
    for _ in range(16):
        lp.send(lp.id, 1.0)


def rate(handler, compile):
    model = aurora.Model(1.0)
    model.add(aurora.compiled(type("Node", (aurora.LP,), {"on_start": start, "on_event": handler})), LPS)
    runs = [aurora.run(model, 1500 if compile else 60, workers=0, compile=compile) for _ in range(3)]
    return f"{statistics.median(run.events / run.stats['seconds'] for run in runs) / 1e6:.2f}"


if __name__ == "__main__":
    print("| Million events/s | compiled | plain |\n|---|---:|---:|")
    for name, (handler, compiles) in WORKLOADS.items():
        print(f"| {name} | {rate(handler, True) if compiles else ''} | {rate(handler, False)} |")
