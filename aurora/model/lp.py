"""The logical process, as a modeller sees it.

The methods here give the signatures and the documentation. The kernel supplies their bodies: as
builtins for plain classes, and as machine code for compiled ones.
"""

from collections import deque
from collections.abc import Sequence
from typing import Any, NoReturn, TypeVar

import numpy as np

Item = TypeVar("Item")
LPClass = TypeVar("LPClass", bound="type[LP]")

OUTSIDE_A_RUN = "an LP can act only inside its handlers, while aurora.run() is running it"


class Attached:
    """Holds the memory of the kernel that is running it."""

    __slots__ = ("_kernel",)

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise TypeError("an LP and its generator cannot be copied; use the LP's id")


class Rng(Attached):
    """An LP's own stream of random numbers, fixed by the run's seed and the LP's id."""

    __slots__ = ("_links", "_weighing")

    def random(self) -> float:
        """Uniform on [0, 1)."""
        raise RuntimeError(OUTSIDE_A_RUN)

    def integers(self, low: int, high: int | None = None) -> int:
        """Uniform on low <= n < high, or on 0 <= n < low if there is no high."""
        raise RuntimeError(OUTSIDE_A_RUN)

    def uniform(self, low: float = 0.0, high: float = 1.0) -> float:
        """Uniform between low and high."""
        raise RuntimeError(OUTSIDE_A_RUN)

    def exponential(self, scale: float = 1.0) -> float:
        """Exponential with mean `scale`."""
        raise RuntimeError(OUTSIDE_A_RUN)

    def normal(self, loc: float = 0.0, scale: float = 1.0) -> float:
        """Normal with mean `loc` and standard deviation `scale`."""
        raise RuntimeError(OUTSIDE_A_RUN)

    def lognormal(self, mean: float = 0.0, sigma: float = 1.0) -> float:
        """A number whose logarithm is normal(mean, sigma)."""
        raise RuntimeError(OUTSIDE_A_RUN)

    def triangular(self, left: float, mode: float, right: float) -> float:
        """Between left and right, most likely at mode."""
        raise RuntimeError(OUTSIDE_A_RUN)

    def gamma(self, shape: float, scale: float = 1.0) -> float:
        """Gamma with mean shape * scale."""
        raise RuntimeError(OUTSIDE_A_RUN)

    def poisson(self, lam: float = 1.0) -> int:
        """Poisson with mean `lam`."""
        raise RuntimeError(OUTSIDE_A_RUN)

    def binomial(self, n: int, p: float) -> int:
        """Successes in n trials of probability p."""
        raise RuntimeError(OUTSIDE_A_RUN)

    def choice(self, a: Any, p: Sequence[float] | np.ndarray | None = None) -> Any:
        """One item of the sequence `a`, or of range(a). The weights `p` need not sum to 1."""
        raise RuntimeError(OUTSIDE_A_RUN)


class LP(Attached):
    """A logical process: state in annotated fields, behaviour in methods named on_*."""

    __slots__ = ("_id", "_neighbors", "_rng")

    @property
    def rng(self) -> Rng:
        """This LP's random numbers."""
        raise RuntimeError(OUTSIDE_A_RUN)

    @property
    def id(self) -> int:
        """This LP's number in the model."""
        raise RuntimeError(OUTSIDE_A_RUN)

    @property
    def now(self) -> float:
        """The simulated time."""
        raise RuntimeError(OUTSIDE_A_RUN)

    @property
    def neighbors(self) -> Sequence[int]:
        """The LPs that this one has links to, in the order in which the links were made."""
        raise RuntimeError(OUTSIDE_A_RUN)

    def send(self, to: int, delay: float, payload: Any = None, priority: int = 0) -> int:
        """Schedule an event at LP `to` for now + delay, and return its handle."""
        raise RuntimeError(OUTSIDE_A_RUN)

    def send_at(self, to: int, time: float, payload: Any = None, priority: int = 0) -> int:
        """Schedule an event at LP `to` for `time`, and return its handle."""
        raise RuntimeError(OUTSIDE_A_RUN)

    def cancel(self, handle: int) -> bool:
        """Withdraw a send to oneself. False if it has already run or been withdrawn."""
        raise RuntimeError(OUTSIDE_A_RUN)

    def record(self, row: tuple[Any, ...]) -> None:
        """Add a NamedTuple to the table named after its class."""
        raise RuntimeError(OUTSIDE_A_RUN)

    def tally(self, name: str, x: float) -> None:
        """Count an observation towards the statistic `name`."""
        raise RuntimeError(OUTSIDE_A_RUN)

    def level(self, name: str, value: float) -> None:
        """Say that this LP's share of the quantity `name` is `value` from now on."""
        raise RuntimeError(OUTSIDE_A_RUN)

    def stop(self) -> None:
        """End the run once every event at the present instant has run."""
        raise RuntimeError(OUTSIDE_A_RUN)


# The methods as written here, which keep their signatures after the kernel has replaced them.
DOCUMENTED = {name: member for cls in (LP, Rng) for name, member in vars(cls).items() if name[0] != "_"}


class Fifo(deque[Item]):
    """A queue that grows as needed. Annotate the field with its item type, as in Fifo[float]."""

    __slots__ = ()


def compiled(cls: LPClass) -> LPClass:
    """Run this class's handlers as machine code. Subclasses need the decorator too."""
    if not (isinstance(cls, type) and issubclass(cls, LP)):
        raise TypeError("@aurora.compiled goes on a subclass of aurora.LP")
    setattr(cls, "__compiled__", True)  # noqa: B010
    return cls
