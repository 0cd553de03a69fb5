"""Which runs a sweep is made of: its points, and the seed of each replication."""

import hashlib
import inspect
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Set
from typing import Any

import numpy as np

from aurora.kernel.identity import identify

Point = dict[str, Any]
Parameters = Mapping[str, Any] | Iterable[Mapping[str, Any]] | None

MOST_RUNS = 5_000_000
OWN_COLUMNS = ("replication", "seed")
SCALARS = frozenset({type(None), bool, int, float, str})
# Every library takes a seed of this many bits.
SEED_BITS = 31


def points_of(parameters: Parameters) -> list[Point]:
    if isinstance(parameters, Mapping):
        axes = [_values(name, values) for name, values in parameters.items()]
        check_size(math.prod(map(len, axes)))
        return [dict(zip(parameters, values, strict=True)) for values in itertools.product(*axes)]
    if parameters is None:
        return [{}]
    points = list(itertools.islice(parameters, MOST_RUNS + 1)) if isinstance(parameters, Iterable) else []
    if not (points and all(isinstance(point, Mapping) for point in points)):
        raise TypeError(f"parameters must map names to lists, or be a list of dicts, not {parameters!r:.60}")
    return [{name: _plain(value) for name, value in point.items()} for point in points]


def _values(name: str, values: Any) -> list[Any]:
    if isinstance(values, Set):
        raise TypeError(f"the values of {name} are a set, which has no order; give a list")
    is_one = isinstance(values, str | bytes | Mapping | type) or not isinstance(values, Iterable)
    # A table yields its columns.
    is_one |= hasattr(values, "columns")
    listed = [values] if is_one else list(itertools.islice(values, MOST_RUNS + 1))
    if not listed:
        raise ValueError(f"{name} has no values")
    return list(map(_plain, listed))


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value


def check_size(runs: int) -> None:
    if runs > MOST_RUNS:
        raise ValueError(f"a sweep has at most {MOST_RUNS:,} runs, and this has {runs:,} or more")


def check_calls(function: Callable[..., Any], points: list[Point]) -> None:
    """A misspelt name shows now, and not in every run."""
    if not callable(function):
        raise TypeError(f"a sweep needs a function, not {function!r:.60}")
    for names in dict.fromkeys(map(tuple, points)):
        for name in set(names).intersection(OWN_COLUMNS):
            raise ValueError(f"{name} cannot be a parameter, since the sweep sets it")
        try:
            inspect.signature(function).bind(seed=0, **dict.fromkeys(names))
        except TypeError as error:
            call = ", ".join(f"{name}=..." for name in ("seed", *names))
            raise ValueError(f"cannot call {label(function)}({call}): {error}") from None


def keys_of(points: list[Point], as_before: bool = False) -> list[bytes]:
    """Names that last, under which a folder keeps each point's runs."""
    known: dict[int, str] = {}

    def text(value: Any) -> str:
        if type(value) not in SCALARS and id(value) not in known:
            known[id(value)] = identify(value, as_before)
        return known.get(id(value)) or repr(value)

    keys: dict[bytes, None] = {}
    for point in points:
        words = repr(sorted((name, text(value)) for name, value in point.items()))
        if (key := hashlib.sha256(words.encode()).digest()[:12]) in keys:
            raise ValueError(f"the point {show(point)} is there twice; for more runs, give replications")
        keys[key] = None
    return list(keys)


def seeds_of(seed: int, replications: Iterable[int]) -> list[int]:
    """A permutation that the sweep's seed picks, so no two replications share a seed or have close ones."""
    numbers, mask = np.fromiter(replications, np.uint64), np.uint64(2**SEED_BITS - 1)
    for key in np.frombuffer(hashlib.sha256(str(seed).encode()).digest(), "<u8"):
        numbers = ((numbers ^ key) * np.uint64(0x2C1B3C6D)) & mask
        numbers ^= numbers >> np.uint64(15)
    return numbers.tolist()  # type: ignore[no-any-return]


def label(value: Any) -> str:
    return value if isinstance(value, str) else str(getattr(value, "__name__", None) or repr(value))


def named(points: list[Point]) -> list[Point]:
    """With labels for objects, numbered where different ones would look the same."""
    labels, seen = dict[int, str](), dict[str, list[Any]]()
    for value in (value for point in points for value in point.values()):
        if type(value) not in SCALARS and id(value) not in labels:
            labels[id(value)] = label(value)
            seen.setdefault(labels[id(value)], []).append(value)
    for text, values in seen.items():
        kinds = [identify(value) for value in values] if len(values) > 1 else []
        numbers = {kind: number for number, kind in enumerate(dict.fromkeys(kinds), 1)}
        if len(numbers) > 1:
            labels |= {
                id(value): f"{text} #{numbers[kind]}" for value, kind in zip(values, kinds, strict=True)
            }
    return [{name: labels.get(id(value), value) for name, value in point.items()} for point in points]


def show(point: Point) -> str:
    return ", ".join(f"{name}={label(value):.60}" for name, value in point.items()) or "no parameters"
