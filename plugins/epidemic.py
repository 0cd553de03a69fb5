"""An SEIR epidemic on a small-world contact graph. Times are in days."""

from typing import NamedTuple

import numpy as np

import aurora

LATENT_DAYS = 1.0


class Exposure(NamedTuple):
    source: int
    generation: int


class Onset(NamedTuple):
    days: float


class Recovery(NamedTuple):
    pass


@aurora.compiled
class Person(aurora.LP):
    contacts_per_day: float
    infectious_days: float
    is_first_case: bool
    is_susceptible: bool = True

    def on_start(self) -> None:
        if self.is_first_case:
            self.send(self.id, 0.0, Exposure(source=-1, generation=0))

    def on_exposure(self, exposure: Exposure) -> None:
        if not self.is_susceptible:
            return
        self.is_susceptible = False
        self.record(exposure)
        days = self.rng.gamma(4.0, self.infectious_days / 4.0)
        self.send(self.id, LATENT_DAYS, Onset(days))
        # Drawing every contact now puts them all a latent period ahead, which is the model's lookahead.
        infected = 0
        for neighbor in self.neighbors:
            first_contact = self.rng.exponential(1.0 / self.contacts_per_day)
            if first_contact < days:
                self.send(neighbor, LATENT_DAYS + first_contact, Exposure(self.id, exposure.generation + 1))
                infected += 1
        self.tally("contacts exposed", infected)

    def on_onset(self, onset: Onset) -> None:
        self.level("infectious", 1)
        self.send(self.id, onset.days, Recovery())

    def on_recovery(self, recovery: Recovery) -> None:
        self.level("infectious", 0)
        self.level("recovered", 1)


def build(
    people: int = 1_000_000,
    contacts: int = 8,
    distant_share: float = 0.1,
    contacts_per_day: float = 0.12,
    infectious_days: float = 5.0,
    first_cases: int = 20,
) -> aurora.Model:
    """A person's `contacts` are the nearest on a ring, but for a share who may be anywhere."""
    model = aurora.Model(lookahead=LATENT_DAYS)
    ids = np.arange(people)
    model.add(
        Person,
        people,
        contacts_per_day=contacts_per_day,
        infectious_days=infectious_days,
        is_first_case=aurora.each(ids * first_cases % people < first_cases),
    )
    # The graph is part of the model, so it does not change with the run's seed.
    rng = np.random.default_rng(0)
    for distance in range(1, contacts // 2 + 1):
        is_distant = rng.random(people) < distant_share
        others = (ids + np.where(is_distant, rng.integers(1, people, people), distance)) % people
        model.connect(ids, others)
        model.connect(others, ids)
    return model
