"""Where two histories of one model part, and whose handler parted them."""

import bisect
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from aurora.grid.result import Result
from aurora.grid.ways import History, Outcome
from aurora.kernel.tables import TRACE
from aurora.model.errors import ModelError


class Event(NamedTuple):
    """It sorts by its key."""

    time: float
    generation: float
    priority: int
    sender: int
    serial: int
    lp: int
    handler: str
    payload: str = ""

    def __str__(self) -> str:
        return f"{self.handler}({self.payload}) of LP {self.lp} at time {self.time!r}"


class Difference(NamedTuple):
    culprit: Event
    verb: str
    first: str
    other: str


def agree(first: Outcome, other: Outcome) -> bool:
    def answer(outcome: Outcome) -> object:
        if isinstance(outcome, ModelError):
            # Compiled code words some exceptions in its own way.
            return outcome.lp, outcome.time, outcome.line
        result = outcome.result
        return result.events, result.digest, result.end_time, repr(result.summary)

    return answer(first) == answer(other)


def describe(first: Outcome, other: Outcome) -> str:
    """The earliest sign that two outcomes disagree."""
    if isinstance(first, ModelError) or isinstance(other, ModelError):
        sides = (each if isinstance(each, ModelError) else "no error" for each in (first, other))
        return _contrast("The first difference is an error.", *sides)
    comparison = _Comparison(first, other)
    if found := min(itertools.chain(comparison.sends(), comparison.records()), default=None):
        return _contrast(f"The first difference: {found.culprit} {found.verb}", found.first, found.other)
    ours, theirs = ({"end time": each.result.end_time, **each.result.summary} for each in (first, other))
    for name in ours | theirs:
        if repr(ours.get(name)) != repr(theirs.get(name)):
            heading = f"Events and records agree, but not the statistic {name!r}."
            return _contrast(heading, ours.get(name), theirs.get(name))
    return _contrast("Only the digests differ.", first.result.digest, other.result.digest)


def _contrast(heading: str, first: object, other: object) -> str:
    return f"{heading}\n  in the first way: {first}\n  in this way:      {other}"


def _rows(result: Result, table: str) -> list[tuple[Any, ...]]:
    columns = result.tables[table].to_pydict() if table in result.tables else {}
    return list(zip(*columns.values(), strict=True))


def _events(result: Result) -> list[Event]:
    return [
        Event(time, generation, priority, sender, count, lp, handler, _without_addresses(payload))
        for time, lp, generation, priority, sender, count, handler, payload in _rows(result, TRACE)
    ]


def _without_addresses(payload: str) -> str:
    return "" if payload == "None" else re.sub(r" at 0x\w+", "", payload)


class _Comparison:
    """Each difference is laid to a handler of the first history; the earliest of those is the cause."""

    def __init__(self, first: History, other: History) -> None:
        self._first, self._other = first, other
        self._ours, self._theirs = _events(first.result), _events(other.result)
        self._handled: dict[int, list[Event]] = defaultdict(list)
        for event in self._ours:
            self._handled[event.lp].append(event)

    def _handler(self, lp: int, count: int) -> Event:
        """The LP's handler that ran when it had begun that many events."""
        return (
            self._handled[lp][count - 1] if count else Event(self._first.start, -1, 0, lp, 0, lp, "on_start")
        )

    def _begun(self, lp: int, time: float) -> int:
        return bisect.bisect_right(self._handled[lp], time, key=lambda event: event.time)

    def _origin(self, event: Event) -> Event:
        lp = event.sender
        count = bisect.bisect_right(self._first.sends.get(lp, []), event.serial)
        return self._handler(lp, min(count, self._begun(lp, event.time)))

    def sends(self) -> Iterator[Difference]:
        end = min(self._first.result.end_time, self._other.result.end_time)
        ours, theirs = ({(e.sender, e.serial): e for e in each} for each in (self._ours, self._theirs))
        for send, event in ours.items():
            if event == (twin := theirs.get(send)) or event.time > end:
                continue
            if twin or event.sender != event.lp:
                yield Difference(self._origin(event), "sent", str(event), str(twin or "nothing in this span"))
            else:
                # It may have been sent in both, and then cancelled by any later handler.
                yield Difference(event, "ran", "yes", "no")
        # Later ones may come from handlers that the first history does not have.
        extra = min(set(self._theirs) - set(self._ours), default=None)
        if extra and extra.time <= end and (extra.sender, extra.serial) not in ours:
            if extra.sender != extra.lp and all(e > extra for e in set(self._ours) - set(self._theirs)):
                yield Difference(self._origin(extra), "sent", "nothing in this span", str(extra))
            else:
                yield Difference(extra, "ran", "no", "yes")

    def records(self) -> Iterator[Difference]:
        first, other = self._first.result, self._other.result
        for table in {*first.tables, *other.tables} - {TRACE}:
            pairs = itertools.zip_longest(_rows(first, table), _rows(other, table))
            for pair in itertools.islice((pair for pair in pairs if repr(pair[0]) != repr(pair[1])), 1):
                time, lp = min(row[:2] for row in pair if row)
                culprit = self._handler(lp, self._begun(lp, time))
                if culprit.time != time:
                    # Either the run is over, or this handler ran in the other history alone.
                    name = "on_finish" if time == first.end_time else "a handler"
                    culprit = Event(time, math.inf, 0, lp, 0, lp, name)
                ours, theirs = (
                    f"{table}({', '.join(map(repr, row[2:]))})"
                    if row and row[:2] == (time, lp)
                    else "nothing"
                    for row in pair
                )
                yield Difference(culprit, "recorded", ours, theirs)
