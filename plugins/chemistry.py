"""Reaction and diffusion on a periodic grid, by the next-subvolume method. It has no lookahead."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import aurora

# The Brusselator, whose X and Y oscillate.
REACTIONS = ["-> X @ 20", "2 X + Y -> 3 X @ 0.0025", "X -> Y @ 3", "X -> @ 1"]


class Molecule(NamedTuple):
    species: int


class Count(NamedTuple):
    pass


class Census(NamedTuple):
    """`species` is a position in the model's list of them."""

    species: int
    molecules: int


@aurora.compiled
class Subvolume(aurora.LP):
    # A row for each reaction. The last rows are a jump of each species: to its subvolume, that is a decay.
    rates: np.ndarray
    changes: np.ndarray
    # A row for each molecule that a reaction consumes: the reaction, the species, and how many go before it.
    reactants: np.ndarray
    propensities: np.ndarray
    molecules: np.ndarray
    census_every: float
    timer: int = 0

    def on_start(self) -> None:
        self.redraw()
        self.send(self.id, 0.0, Count())

    def redraw(self) -> None:
        """Waits are memoryless, so a new draw may replace one that was made at other rates."""
        rates, reactants, propensities = self.rates, self.reactants, self.propensities
        for reaction in range(len(propensities)):
            propensities[reaction] = rates[reaction]
        for row in range(len(reactants)):
            propensities[reactants[row, 0]] *= max(self.molecules[reactants[row, 1]] - reactants[row, 2], 0)
        total = 0.0
        for propensity in propensities:
            total += propensity
        self.cancel(self.timer)
        if total > 0:
            self.timer = self.send(self.id, self.rng.exponential(1 / total))
        self.level("molecules", self.molecules.sum())

    def on_timer(self) -> None:
        reaction = self.rng.choice(len(self.rates), self.propensities)
        for species in range(len(self.molecules)):
            self.molecules[species] += self.changes[reaction, species]
        jumper = reaction - (len(self.rates) - len(self.molecules))
        if jumper >= 0:
            self.send(self.rng.choice(self.neighbors), 0.0, Molecule(jumper))
        self.redraw()

    def on_molecule(self, molecule: Molecule) -> None:
        self.molecules[molecule.species] += 1
        self.redraw()

    def on_count(self, count: Count) -> None:
        for species in range(len(self.molecules)):
            self.record(Census(species, self.molecules[species]))
        self.send(self.id, self.census_every, count)


def parse(reaction: str, species: Sequence[str]) -> tuple[list[int], list[int], float]:
    """How many of each species "2 X + Y -> 3 X @ 0.5" consumes and produces, and its rate constant."""

    def side(text: str) -> list[int]:
        numbers = [0] * len(species)
        for term in text.split("+") if text.strip() else ():
            found = re.fullmatch(r"\s*(\d*)\s*(\w+)\s*", term)
            if not found or found[2] not in species:
                raise ValueError(f"{term.strip()!r} in {reaction!r} is not one of {', '.join(species)}")
            numbers[species.index(found[2])] += int(found[1] or 1)
        return numbers

    if not (parts := re.fullmatch(r"(.*)->(.*)@\s*([\d.][\d.eE+-]*)\s*", reaction)):
        raise ValueError(f"{reaction!r} is not a reaction such as '2 X + Y -> 3 X @ 0.5'")
    return side(parts[1]), side(parts[2]), float(parts[3])


def build(
    rows: int = 32,
    columns: int = 32,
    species: list[str] = ["X", "Y"],  # noqa: B006
    molecules: list[int] = [20, 60],  # noqa: B006
    jump_rates: list[float] = [1.0, 8.0],  # noqa: B006
    reactions: list[str] = REACTIONS,
    census_every: float = 1.0,
    replicas: int = 1,
) -> aurora.Model:
    """Each subvolume starts with `molecules` of each species, which leave it at their `jump_rates`.

    A reaction's propensity is its constant times x for a reactant X, x (x - 1) for 2 X, and so on.
    Replicas are grids with no links between them; an LP belongs to number `id % replicas`.
    """
    if not 0 < len(species) == len(molecules) == len(jump_rates):
        raise ValueError("Molecules and JumpRates must have one number for each of the Species")
    if min(*molecules, *jump_rates) < 0 or min(rows, columns, replicas, census_every) <= 0:
        raise ValueError("amounts and rates must be 0 or more, and sizes and CensusEvery above 0")
    steps = [parse(reaction, species) for reaction in reactions]
    steps += [(*parse(f"{x} -> @ 0", species)[:2], rate) for x, rate in zip(species, jump_rates, strict=True)]
    consumed, produced, rates = zip(*steps, strict=True)
    model = aurora.Model(lookahead=0.0)
    subvolumes = model.add(
        Subvolume,
        rows * columns * replicas,
        rates=aurora.shared(np.array(rates, float)),
        changes=aurora.shared(np.subtract(produced, consumed)),
        reactants=aurora.shared(
            [(*place, taken) for place, n in np.ndenumerate(consumed) for taken in range(n)]
        ),
        propensities=np.zeros(len(rates)),
        molecules=np.array(molecules),
        census_every=census_every,
    )
    ids = np.reshape(subvolumes, (rows, columns, replicas))
    for axis in (0, 1):
        for step in (-1, 1):
            model.connect(ids, np.roll(ids, step, axis))
    return model
