"""Getting results out, through each interface, small and large. Prints a Markdown table."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from standing import standing_grid

import aurora

LPS = 1000


class Visit(NamedTuple):
    count: int
    start: float
    wait: float
    kind: int


class Remark(NamedTuple):
    text: str
    wait: float


@aurora.compiled
class Counter(aurora.LP):
    def on_start(self):
        self.send(self.id, self.rng.exponential())

    def on_event(self):
        self.record(Visit(self.rng.integers(1000), self.now, self.rng.random(), 3))
        self.send(self.id, self.rng.exponential())


class Talker(Counter):
    def on_event(self):
        self.record(Remark(f"left {self.rng.integers(1000)}, served", self.rng.random()))
        self.send(self.id, self.rng.exponential())


TABLES = {
    "1,000 rows": (Counter, 1000),
    "10,000,000 rows": (Counter, 10_000_000),
    "1,000,000 with text": (Talker, 1_000_000),
}


def timed(function, *arguments):
    began_at = time.perf_counter()
    return function(*arguments), time.perf_counter() - began_at


def measure(cls, rows, grid):
    model = aurora.Model(1.0)
    model.add(cls, LPS)
    run = aurora.submit(model, rows / LPS, grid=grid)
    while run.status().state != "finished":
        time.sleep(0.2)

    def command(*options):
        with tempfile.TemporaryDirectory(dir=".") as out:
            words = [
                Path(sys.executable).with_name("aurora"),
                "results",
                run.id,
                "--grid",
                grid,
                "--out",
                out,
            ]
            subprocess.run([*words, *options], check=True, capture_output=True)

    result, fetching = timed(run.result)
    (name,) = result.tables
    return {
        "`run.result()`": fetching,
        "`result.tables[name]`": timed(result.tables.__getitem__, name)[1],
        "`aurora results`, start-up included": timed(command)[1],
        "The same with `--csv`": timed(command, "--csv")[1],
    }


if __name__ == "__main__":
    with standing_grid(1) as grid:
        measure(Counter, 1000, grid.address)  # imports
        columns = [measure(*table, grid.address) for table in TABLES.values()]
    print(f"| Seconds | {' | '.join(TABLES)} |\n|---|{'---:|' * len(TABLES)}")
    for label in columns[0]:
        print(f"| {label} | {' | '.join(f'{column[label]:.3f}' for column in columns)} |")
