"""What in a model's code could give it more than one history, and which of it the evidence points to."""

import builtins
import contextlib
import dis
import inspect
import pickle
from collections.abc import Collection, Iterator
from enum import Enum
from pathlib import Path
from types import FunctionType
from typing import Any

from aurora.grid.ways import Way
from aurora.kernel.program import Program
from aurora.model.reach import Reach, codes

_CHANCE = {"random", "_random", "secrets", "uuid", "time", "datetime"}


class Cause(Enum):
    CHANCE = (
        "unseeded randomness, the clock or objects' addresses, in a handler or in building the model. "
        "Use self.rng and self.now."
    )
    HASHING = "the order of a set, or hash(). Sort the set, or use a list or a dict."
    OUTSIDE = (
        "state outside the LP, or state that does not survive pickling. "
        "Keep state in the LP's fields, and share it by sending."
    )
    COMPILER = 'a known difference of compiled code; see "Compiled classes" in the modelling reference.'


def causes(differing: Collection[Way]) -> dict[Cause, Way]:
    """Each with a way that shows it. Chance makes every way differ, and so hides the rest."""
    if Way.AGAIN in differing:
        return {Cause.CHANCE: Way.AGAIN}
    signs = {
        Cause.HASHING: (Way.REHASHED_AGAIN, Way.REHASHED),
        Cause.OUTSIDE: (Way.ROLLED_BACK, Way.SPREAD),
        Cause.COMPILER: (Way.PLAIN,),
    }
    return {cause: way for cause, ways in signs.items() for way in ways if way in differing}


class Watch:
    """Made before a run, and asked after it."""

    def __init__(self, program: Program) -> None:
        self._roots = program.constants.values
        self._before = _shared_state(Reach(self._roots))

    def suspects(self) -> dict[Cause, list[str]]:
        reach = Reach(self._roots)
        functions = filter(inspect.isfunction, reach.values)
        uses = [use for each in functions if reach.enters(each.__module__ or "") for use in _uses(each)]
        chance = [text for text, value in uses if _is_chance(value)]
        sets = [text for text, value in uses if any(value is each for each in (set, frozenset, hash))]
        sets += [_name(*binding[:2]) for binding in reach.bindings if isinstance(binding[2], set | frozenset)]
        changed = [
            f"{name}, which the run changed"
            for name, state in _shared_state(reach).items()
            if state != self._before.get(name)
        ]
        # A global generator that has been seeded is state outside the LP.
        found = {Cause.CHANCE: chance + changed, Cause.HASHING: sets, Cause.OUTSIDE: changed + chance + sets}
        return {cause: list(dict.fromkeys(texts)) for cause, texts in found.items()}


def _name(owner: Any, name: str) -> str:
    kind = "class attribute" if isinstance(owner, type) else "global"
    return f"the {kind} {owner.__name__}.{name}" if owner else f"the global {name}"


def _shared_state(reach: Reach) -> dict[str, bytes]:
    states = {}
    for owner, name, value in reach.bindings:
        # What cannot be pickled, such as a module or a lock, cannot be compared.
        with contextlib.suppress(Exception):
            if not name.startswith("__") and not callable(value):
                states[_name(owner, name)] = pickle.dumps(value)
    return states


def _uses(function: FunctionType) -> Iterator[tuple[str, object]]:
    """Each global that a function names, followed through modules, and each set that it writes out."""
    for code in codes(function.__code__):
        name, value = "", None
        for step in dis.get_instructions(code):
            place = f"at {Path(code.co_filename).name}:{step.positions and step.positions.lineno}"
            if step.opname == "LOAD_GLOBAL":
                name = step.argval
                value = function.__globals__.get(name, vars(builtins).get(name))
            elif step.opname in ("LOAD_ATTR", "LOAD_METHOD") and inspect.ismodule(value):
                name, value = f"{name}.{step.argval}", getattr(value, step.argval, None)
            elif step.opname == "BUILD_SET" or isinstance(step.argval, frozenset):
                name, value = "a set", set
            else:
                value = None
            if value is not None and not inspect.ismodule(value):
                yield f"{name} {place}", value


def _is_chance(value: object) -> bool:
    owners = (value, type(value), type(getattr(value, "__self__", None)))
    modules = [str(getattr(owner, "__module__", "")) for owner in owners]
    return any(module in _CHANCE or module.startswith("numpy.random") for module in modules)
