"""Awkward models beside ordinary ones, with default settings. Prints a Markdown table."""

import sys
import time
from typing import NamedTuple

import numpy as np
from compare import peak_memory

import aurora

LPS, CROWD = 1024, 100_000


class Row(NamedTuple):
    count: int
    start: float
    end: float
    kind: int


@aurora.compiled
class Ordinary(aurora.LP):
    lps: int = LPS
    population: int = 16

    def on_start(self):
        for _ in range(self.population):
            self.send(self.id, 1.0 + self.rng.exponential())

    def on_event(self):
        self.send(self.rng.integers(self.lps), 1.0 + self.rng.exponential())


@aurora.compiled
class Instant(aurora.LP):
    hops: int = 0

    def on_start(self):
        for _ in range(16):
            self.send(self.id, 0.0, self.hops)

    def on_event(self, hops: int):
        if hops:
            self.send(self.rng.integers(LPS), 0.0, hops - 1)


@aurora.compiled
class Spread(Ordinary):
    def on_event(self):
        self.send(self.rng.integers(LPS), 10.0 ** self.rng.uniform(-7.0, 5.0))


@aurora.compiled
class Hot(Ordinary):
    def on_event(self):
        self.send(self.rng.integers(LPS) if self.id == 0 else 0, 1.0 + self.rng.exponential())


@aurora.compiled
class Herald(aurora.LP):
    def on_start(self):
        if self.id == 0:
            self.send(0, 1.0)

    def on_event(self):
        if self.id == 0:
            for to in range(CROWD):
                self.send(to, 1.0)


@aurora.compiled
class Heavy(Ordinary):
    cells: np.ndarray = np.zeros(1)

    def on_event(self):
        self.cells[self.rng.integers(8)] += 1.0
        self.send(self.rng.integers(LPS), 1.0 + self.rng.exponential())


@aurora.compiled
class Scribe(Ordinary):
    def on_event(self):
        delay = 1.0 + self.rng.exponential()
        self.record(Row(self.rng.integers(1000), self.now, delay, 3))
        self.send(self.rng.integers(LPS), delay)


class Porter(aurora.LP):
    size: int = 0

    def on_start(self):
        self.send(self.id, 1.0, bytes(self.size))

    def on_event(self, load):
        self.send(self.rng.integers(64), 1.0 + self.rng.exponential(), load)


# The class, how many, the lookahead, the simulated length, and the first values.
CASES = {
    "Ordinary": (Ordinary, LPS, 1.0, 16_000, {}),
    "All events at one time": (Instant, LPS, 0.0, 1, {"hops": 6000}),
    "Delays over twelve orders of magnitude": (Spread, LPS, 0.0, 1.5e7, {}),
    "One LP gets half of all events": (Hot, LPS, 1.0, 16_000, {}),
    "One LP sends to 100,000": (Herald, CROWD, 1.0, 1200, {}),
    "1 GiB of state": (Heavy, LPS, 1.0, 20_000, {"cells": np.ones(1 << 17)}),
    "A record for each event": (Scribe, LPS, 1.0, 6000, {}),
    "Payloads of 16 KiB": (Porter, 64, 1.0, 20_000, {"size": 1 << 14}),
    "Payloads of 1 MiB": (Porter, 64, 1.0, 500, {"size": 1 << 20}),
}


def measure(name):
    """Nanoseconds for each event, or for each KiB of payload, with set-up and results included."""
    cls, count, lookahead, until, fields = CASES[name]
    model = aurora.Model(lookahead)
    model.add(cls, count, **fields)
    aurora.run(model, 0.0, workers=0)  # compiles
    began_at = time.perf_counter()
    events = aurora.run(model, until).events
    return 1e9 * (time.perf_counter() - began_at) / events / (fields.get("size", 1024) / 1024)


def main():
    print("| | ns per event or KiB | Against ordinary | Peak MiB |\n|---|---:|---:|---:|")
    ordinary = None
    for name in CASES:
        peak, said = peak_memory([sys.executable, __file__, name])
        ordinary = float(said) if name in ("Ordinary", "Payloads of 16 KiB") else ordinary
        print(f"| {name} | {float(said):.0f} | {float(said) / ordinary:.1f}x | {peak:,.0f} |", flush=True)


if __name__ == "__main__":
    print(measure(sys.argv[1])) if sys.argv[1:] else main()
