"""Running a sweep's function, here or on a client."""

import bdb
import contextlib
import copy
import dataclasses
import functools
import math
import numbers
import os
import random
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from aurora.experiments.design import SCALARS, Point
from aurora.grid.running import run
from aurora.kernel import shipping
from aurora.kernel.faults import clip
from aurora.model.model import Model
from aurora.model.reach import is_ours
from aurora.model.values import global_generators
from aurora.protocol.runs import BATCH_SECONDS

Outputs = dict[str, int | float | None]
# A point's index, a replication and its seed.
Trial = tuple[int, int, int]

MOST_OUTPUTS = 10_000


class Row(msgspec.Struct, array_like=True):
    """One run. This is a stored format."""

    point: bytes
    replication: int
    # Or else its traceback.
    outputs: Outputs | str


class BadOutput(TypeError):
    pass


@dataclass
class Study:
    function: Callable[..., Any]
    points: list[Point]
    keys: list[bytes]
    until: float | None
    warmup: float | None
    # On another's machine, the submitter's modules: lacking one of those is that machine's fault.
    at_home: frozenset[str] = frozenset()
    # For a debugger.
    last_error: BaseException | None = None

    def attempt(self, trials: list[Trial]) -> list[Row]:
        """As many as fit in a batch's time, and at least one."""
        rows, stop_at = [], time.monotonic() + 2 * BATCH_SECONDS
        with _generators_kept():
            for index, replication, seed in trials:
                rows.append(Row(self.keys[index], replication, self._run(index, replication, seed)))
                if time.monotonic() > stop_at:
                    break
        return rows

    def _run(self, index: int, replication: int, seed: int) -> Outputs | str:
        point = self.points[index]
        # Else a run that uses these, or changes its arguments, would depend on the runs before it.
        random.seed(seed)
        np.random.seed(seed)
        try:
            arguments = _copy(point)
            answer = self._read(self.function(seed=seed, **arguments), seed)
            return _numbers(answer, point | {"replication": replication, "seed": seed})
        except (Exception, SystemExit) as error:
            lacking = isinstance(error, ModuleNotFoundError) and str(error.name).partition(".")[0]
            if isinstance(error, bdb.BdbQuit) or lacking in self.at_home:
                raise
            self.last_error = error
            return _describe(error)

    def _read(self, answer: Any, seed: int) -> Any:
        if isinstance(answer, Model):
            until = math.inf if self.until is None else self.until
            summary = run(answer, until, seed, workers=0, warmup=self.warmup).summary
            return {
                name if field == "mean" else f"{name}.{field}": value
                for name, statistic in summary.items()
                for field, value in vars(statistic).items()
            }
        if self.until is not None or self.warmup is not None:
            raise BadOutput("until and warmup are for a function that returns an aurora.Model")
        if dataclasses.is_dataclass(answer) and not isinstance(answer, type):
            return dataclasses.asdict(answer)
        if isinstance(answer, numbers.Real):
            return {"value": answer}
        return answer._asdict() if hasattr(answer, "_asdict") else answer


def _copy(point: Point) -> Point:
    if SCALARS.issuperset(map(type, point.values())):
        return point
    return copy.deepcopy(point, {id(each): each for each in global_generators()})


def _numbers(answer: Any, columns: Point) -> Outputs:
    if not hasattr(answer, "items"):
        raise BadOutput(f"the function must return a dict of numbers or an aurora.Model, not {answer!r:.60}")
    outputs: Outputs = {}
    for key, value in answer.items():
        if (name := clip(str(key))) in columns:
            if not np.array_equal(value, columns[name]):
                raise BadOutput(f"the output {name} has the name of a column that holds another value")
        elif value is None or type(value) is float:
            outputs[name] = value
        elif isinstance(value, numbers.Integral | np.bool_) and -(2**63) <= int(value) < 2**63:
            outputs[name] = int(value)
        elif isinstance(value, numbers.Number) and not isinstance(value, complex):
            outputs[name] = float(value)  # type: ignore[arg-type]
        else:
            raise BadOutput(f"the output {name} must be a number, not {value!r:.60}")
    if len(outputs) > MOST_OUTPUTS:
        raise BadOutput(f"a run has at most {MOST_OUTPUTS:,} outputs, and this has {len(outputs):,}")
    return outputs


def _describe(error: BaseException) -> str:
    if isinstance(error, BadOutput):
        return clip(str(error))
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if not is_ours(frame.filename)]
    return clip("".join(report.format()).rstrip())


@contextlib.contextmanager
def _generators_kept() -> Iterator[None]:
    python, numpy = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


@dataclass(frozen=True)
class Expedition:
    """What a client needs to run any of some trials."""

    # Pickled apart, since its modules may read the files as they are imported.
    study: bytes
    trials: list[Trial]
    # None where the client shares the submitter's folder.
    files: dict[str, bytes] | None

    def settle(self, scratch: Path) -> Callable[[range], "Batch"]:
        if self.files is not None:
            scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
            os.chdir(scratch)
            for name, data in self.files.items():
                Path(name).parent.mkdir(parents=True, exist_ok=True)
                Path(name).write_bytes(data)
        return functools.partial(Batch, shipping.unpack(self.study).value, self.trials)


class Batch:
    def __init__(self, study: Study, trials: list[Trial], units: range) -> None:
        self._study, self._trials, self.done = study, trials[units.start : units.stop], 0

    def poll(self) -> bytes:
        rows = self._study.attempt(self._trials)
        self.done = len(rows)
        return msgspec.msgpack.encode(rows)

    def close(self) -> None:
        pass
