"""Walk-in clinics that send some of their patients on to the next one.

Run it with `aurora run model.py`, or with `python model.py`.
"""

from typing import NamedTuple

import aurora

CLINICS = 8
CLOSING_TIME = 10_000.0  # in minutes, like every time here
TRAVEL_TIME = 15.0


# Payloads are what events carry. Their types decide which handler runs.
class WalkIn(NamedTuple):
    pass


class Patient(NamedTuple):
    referrals: int


# Each recorded row goes to a table named after its class.
class Visit(NamedTuple):
    wait: float
    referrals: int


@aurora.compiled  # remove this line and the class runs as plain Python
class Clinic(aurora.LP):
    # Annotated fields are the state. Each clinic has its own copy.
    minutes_between_walk_ins: float = 15.0
    minutes_per_visit: float = 10.0
    free_at: float = 0.0

    def on_start(self) -> None:
        self.send(self.id, self.rng.exponential(self.minutes_between_walk_ins), WalkIn())

    def on_walk_in(self, walk_in: WalkIn) -> None:
        if self.now < CLOSING_TIME:
            self.send(self.id, 0.0, Patient(referrals=0))
            self.send(self.id, self.rng.exponential(self.minutes_between_walk_ins), walk_in)

    def on_patient(self, patient: Patient) -> None:
        start = max(self.now, self.free_at)
        self.free_at = start + self.rng.exponential(self.minutes_per_visit)
        self.tally("wait", start - self.now)  # a statistic for the summary
        self.record(Visit(start - self.now, patient.referrals))  # a row for a table
        if self.rng.random() < 0.1:
            self.send_at((self.id + 1) % CLINICS, self.free_at + TRAVEL_TIME, Patient(patient.referrals + 1))


# The lookahead is the least delay of a send to another LP. The larger it is, the more runs in parallel.
model = aurora.Model(lookahead=TRAVEL_TIME)
model.add(Clinic, CLINICS)

if __name__ == "__main__":
    result = aurora.run(model)  # with no `until`, it runs until no event is left
    print(result.summary["wait"])
    print(result.tables["Visit"].slice(0, 5))
