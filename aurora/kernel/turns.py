"""Several leases in the memory of one: each waits on disk, as a snapshot, until it has something to do."""

import contextlib
import functools
import math
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from aurora import folders
from aurora.kernel.recording import Records
from aurora.kernel.work import Failure, Work
from aurora.protocol.runs import INSTANT_END, NEVER, Gamble, Moment, Totals

# Given the lease that holds each unit, this lease's number and the time of its cut.
OpenWork = Callable[[list[int], int, float | None], Work]


@contextlib.contextmanager
def open_all(
    open_work: OpenWork, holders: list[int], numbers: range, reached: float | None
) -> Iterator[list[Work]]:
    works: list[Work] = []
    try:
        if len(numbers) == 1:
            works.append(open_work(holders, numbers[0], reached))
        else:
            stage: list[Shift] = []
            works += [Shift(stage, open_work, holders, number, reached) for number in numbers]
        yield works
    finally:
        for work in works:
            work.close()


class Shift:
    """A Work that takes turns with others. `stage` holds whichever is in memory."""

    def __init__(
        self,
        stage: "list[Shift]",
        open_work: OpenWork,
        holders: list[int],
        number: int,
        reached: float | None,
    ) -> None:
        self._stage, self._cut = stage, reached
        self._open = functools.partial(open_work, holders, number)
        self._work: Work | None = None
        # Not in the system's temporary folder, which is often memory.
        self._file = tempfile.TemporaryFile(dir=folders.cache("swap"))  # noqa: SIM115
        self._sizes: dict[int, int] = {}
        # What a snapshot does not hold.
        self.failure: Failure | None = None
        self.reached, self.stop, self._next = reached or 0.0, math.inf, NEVER
        self._earlier = Totals()
        self._outputs: dict[int, tuple[Moment, bytes]] = {}
        self._records: list[tuple[float, bytes]] = []

    def _enter(self) -> Work:
        if self._work is None:
            while self._stage:
                self._stage.pop()._leave()
            self._work = work = self._open(self._cut)
            self._stage.append(self)
            for unit, state in self._saved():
                work.restore(unit, state)
            self._file.truncate(0)
        return self._work

    def _saved(self) -> Iterator[tuple[int, bytes]]:
        self._file.seek(0)
        return ((unit, self._file.read(size)) for unit, size in self._sizes.items())

    def _leave(self) -> None:
        work = self._work
        assert work is not None
        self._next, self._cut, self._earlier = work.next_moment(), work.reached, self._totals()
        self._outputs |= work.take_outputs()
        self._records += filter(None, [work.take_records()])
        self._file.seek(0)
        self._sizes = (
            {} if self.failure else {unit: self._file.write(state) for unit, state in work.snapshot()}
        )
        work.close()
        self._work = None

    def _call(self, method: str, *arguments: Any) -> bool:
        if self.failure:
            return True
        work = self._enter()
        is_done: bool = getattr(work, method)(*arguments)
        self.failure, self.reached, self.stop = work.failure, work.reached, min(self.stop, work.stop)
        return is_done

    def _totals(self) -> Totals:
        work = self._work
        return self._earlier + Totals(work.events, work.messages, work.state_bytes) if work else self._earlier

    @property
    def events(self) -> int:
        return self._totals().events

    @property
    def messages(self) -> int:
        return self._totals().messages

    @property
    def state_bytes(self) -> int:
        return self._totals().state_bytes

    @property
    def record_bytes(self) -> int:
        return sum(len(data) for _, data in self._records) + (self._work.record_bytes if self._work else 0)

    def start(self, budget: int) -> bool:
        return self._call("start", budget)

    def restore(self, unit: int, state: bytes) -> None:
        self._call("restore", unit, state)

    def receive(self, block: memoryview) -> None:
        self._call("receive", block)

    def advance(self, horizon: Moment, budget: int) -> bool:
        horizon = min(horizon, (self.stop, INSTANT_END))
        return self.next_moment() >= horizon or self._call("advance", horizon, budget)

    # Shifts never run ahead, since a snapshot has no log.
    gamble = Gamble()

    def speculate(self, gvt: Moment, horizon: Moment, budget: int) -> bool:
        raise NotImplementedError

    def retreat(self, gvt: Moment) -> None:
        raise NotImplementedError

    def finish(self, end_time: float, budget: int) -> bool:
        return self._call("finish", end_time, budget)

    def take_outputs(self) -> dict[int, tuple[Moment, bytes]]:
        outputs, self._outputs = self._outputs, {}
        return outputs | self._work.take_outputs() if self._work else outputs

    def next_moment(self) -> Moment:
        return self._work.next_moment() if self._work else self._next

    def take_records(self) -> tuple[float, bytes] | None:
        latest = self._work.take_records() if self._work else None
        parts, self._records = [*self._records, *filter(None, [latest])], []
        return (parts[0][0], _merge([data for _, data in parts])) if parts else None

    def snapshot(self) -> Iterator[tuple[int, bytes]]:
        return self._work.snapshot() if self._work else self._saved()

    def final(self) -> bytes:
        """It needs no more turns."""
        work = self._enter()
        final, self._earlier = work.final(), self._totals()
        self._stage.clear()
        self.close()
        return final

    def close(self) -> None:
        if self._work:
            self._work.close()
        self._work = None
        self._file.close()


def _merge(chunks: list[bytes]) -> bytes:
    words, rows, changes = defaultdict(list), defaultdict[str, list[Any]](list), []
    for chunk in chunks:
        records = msgspec.msgpack.decode(chunk, type=Records)
        for table, data in records.words.items():
            words[table].append(data)
        for table, more in records.rows.items():
            rows[table] += more
        changes += records.changes
    return msgspec.msgpack.encode(
        Records({table: memoryview(b"".join(each)) for table, each in words.items()}, rows, changes)
    )
