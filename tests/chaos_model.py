"""The model that bin/chaos runs. Every event leaves a record that depends on all before it."""

import os
import time
from typing import NamedTuple

import aurora

SIZE = 12


class Parcel(NamedTuple):
    origin: int
    stamp: int


class Delivery(NamedTuple):
    origin: int
    stamp: int
    count: int


class Courier(aurora.LP):
    count: int = 0
    stamp: int = 0

    def on_start(self):
        self.on_parcel(Parcel(self.id, self.id))

    def on_parcel(self, parcel: Parcel):
        # Set on clients alone, so that the same model takes no time in one process.
        time.sleep(float(os.environ.get("CHAOS_PAUSE", 0)))
        self.count += 1
        self.stamp = (31 * self.stamp + parcel.stamp + 1) % 2**40
        self.record(Delivery(parcel.origin, self.stamp, self.count))
        self.send(self.rng.integers(SIZE), 1.0 + self.rng.random(), parcel._replace(stamp=self.stamp))


model = aurora.Model(lookahead=1.0)
model.add(Courier, SIZE)
