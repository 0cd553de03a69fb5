"""Hospitals, each an ordinary SimPy model, that transfer patients who wait too long for a bed. In hours."""

from collections.abc import Generator
from typing import Any, NamedTuple

import simpy

import aurora

Process = Generator[simpy.Event, Any, None]


class Patient(NamedTuple):
    arrived: float
    stay: float
    transfers: int


class Transfer(NamedTuple):
    to: int
    waited: float


class Hospital(aurora.SimPyLP):
    hospitals: int = 1
    beds: int = 1
    nurses: int = 1
    arrival_rate: float = 1.0
    mean_stay: float = 48.0
    patience: float = 2.0
    travel: float = 1.0

    def on_start(self) -> None:
        self.ward = simpy.Resource(self.env, self.beds)
        self.staff = simpy.Resource(self.env, self.nurses)
        self.env.process(self.walk_ins())
        self.env.process(self.ambulances())

    def walk_ins(self) -> Process:
        while True:
            yield self.env.timeout(self.rng.exponential(1 / self.arrival_rate))
            self.env.process(self.admit(Patient(self.env.now, self.rng.gamma(4.0, self.mean_stay / 4), 0)))

    def ambulances(self) -> Process:
        while True:
            patient = yield self.inbox.get()
            self.env.process(self.admit(patient))

    def admit(self, patient: Patient) -> Process:
        """Whoever has been transferred twice waits for as long as it takes."""
        with self.ward.request() as bed:
            may_leave = self.hospitals > 1 and patient.transfers < 2
            yield bed | self.env.timeout(self.patience) if may_leave else bed
            if bed.triggered:
                self.tally("wait", self.env.now - patient.arrived)
                yield from self.nurse(self.env.now + patient.stay)
            else:
                to = (self.id + self.rng.integers(1, self.hospitals)) % self.hospitals
                self.record(Transfer(to, self.env.now - patient.arrived))
                self.send(to, self.travel, patient._replace(transfers=patient.transfers + 1))

    def nurse(self, until: float) -> Process:
        while self.env.now < until:
            with self.staff.request() as visit:
                yield visit
                yield self.env.timeout(self.rng.exponential(0.15))
            yield self.env.timeout(self.rng.uniform(0.5, 1.5))


def build(
    hospitals: int = 8, beds: int = 400, load: float = 0.97, patience: float = 2.0, travel: float = 1.0
) -> aurora.Model:
    """`load` is the share of beds that a hospital's own patients would fill."""
    if min(hospitals, beds, load, travel) <= 0 or patience < 0:
        raise ValueError("Hospitals, Beds, Load and Travel must be above 0, and Patience 0 or more")
    model = aurora.Model(lookahead=travel)
    model.add(
        Hospital,
        hospitals,
        hospitals=hospitals,
        beds=beds,
        nurses=beds // 6 + 1,
        arrival_rate=load * beds / Hospital.mean_stay,
        patience=patience,
        travel=travel,
    )
    return model
