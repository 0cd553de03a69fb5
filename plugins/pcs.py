"""A cellular network (PCS) of hexagonal cells on a torus. Callers move, and their calls are handed off."""

import math
from typing import NamedTuple

import numpy as np

import aurora


class Attempt(NamedTuple):
    pass


class HangUp(NamedTuple):
    pass


class Leave(NamedTuple):
    remaining: float


class HandOff(NamedTuple):
    remaining: float


@aurora.compiled
class Cell(aurora.LP):
    """The means of the tallies are the shares of new calls that are blocked, and of hand-offs dropped."""

    channels: int
    call_rate: float
    mean_call: float
    move_rate: float
    hand_off_delay: float
    busy: int = 0

    def on_start(self) -> None:
        self.send(self.id, self.rng.exponential(1 / self.call_rate), Attempt())

    def on_attempt(self, attempt: Attempt) -> None:
        self.tally("blocked", 0 if self.admit(self.rng.exponential(self.mean_call)) else 1)
        self.send(self.id, self.rng.exponential(1 / self.call_rate), attempt)

    def on_hand_off(self, call: HandOff) -> None:
        self.tally("dropped", 0 if self.admit(call.remaining) else 1)

    def admit(self, remaining: float) -> bool:
        if self.busy == self.channels:
            return False
        self.occupy(1)
        stay = self.rng.exponential(1 / self.move_rate) if self.move_rate else math.inf
        if stay < remaining:
            self.send(self.id, stay, Leave(remaining - stay))
        else:
            self.send(self.id, remaining, HangUp())
        return True

    def on_leave(self, call: Leave) -> None:
        self.occupy(-1)
        self.send(self.rng.choice(self.neighbors), self.hand_off_delay, HandOff(call.remaining))

    def on_hang_up(self, call: HangUp) -> None:
        self.occupy(-1)
        self.tally("completed", 1)

    def occupy(self, change: int) -> None:
        self.busy += change
        self.level("busy", self.busy)


def build(
    rows: int = 32,
    columns: int = 32,
    channels: int = 10,
    call_rate: float = 2.0,
    mean_call: float = 3.0,
    move_rate: float = 0.25,
    hand_off_delay: float = 0.0,
) -> aurora.Model:
    """Calls start at `call_rate` in each cell, and a caller crosses into the next cell at `move_rate`."""
    if min(rows, columns, call_rate, mean_call) <= 0 or min(channels, move_rate) < 0:
        raise ValueError("sizes, CallRate and MeanCall must be above 0, and Channels and MoveRate 0 or more")
    model = aurora.Model(lookahead=hand_off_delay)
    cells = model.add(
        Cell,
        rows * columns,
        channels=channels,
        call_rate=call_rate,
        mean_call=mean_call,
        move_rate=move_rate,
        hand_off_delay=hand_off_delay,
    )
    ids = np.reshape(cells, (rows, columns))
    for step in ((0, 1), (1, 0), (1, -1), (0, -1), (-1, 0), (-1, 1)):
        model.connect(ids, np.roll(ids, step, (0, 1)))
    return model
