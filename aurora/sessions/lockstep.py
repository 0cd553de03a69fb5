"""aurora.Lockstep: feeders in separate processes, none of which passes an arrival that another holds."""

import contextlib
import functools
import hashlib
import math
import os
import secrets
import weakref
from collections.abc import Callable, Iterable
from typing import Self

import filelock
import msgspec

from aurora import folders
from aurora.grid import connection
from aurora.grid.request import whole
from aurora.grid.submitter import PATIENCE_SECONDS, QUIET_SECONDS
from aurora.host import keys
from aurora.host.addresses import LOOPBACK
from aurora.host.background import Background
from aurora.host.loop import Loop
from aurora.model import importing
from aurora.protocol.core import Ask, Caller, Core, GridError, Sleep, Steps, expect
from aurora.protocol.messages import FEEDER_SECONDS, HEARTBEAT_SECONDS, Agreed, Gather, Message, Refused, Role
from aurora.protocol.runs import MOST_FEEDERS
from aurora.services.groups import Groups


class FeederLost(GridError):
    """Some feeders have died or left early. Repeat the call to go on without them."""

    def __init__(self, where: str, feeders: Iterable[int]) -> None:
        super().__init__(where, sorted(feeders))
        self.feeders: list[int] = self.args[1]

    def __str__(self) -> str:
        return f"feeder {', '.join(map(str, self.feeders))} of {self.args[0]} died or left before the end"


def check_seat(name: str, feeder: int, feeders: int) -> tuple[int, int]:
    if not (isinstance(name, str) and 0 < len(name) <= 200):
        raise ValueError(f"a name is text of 1 to 200 characters, not {name!r:.60}")
    feeders = whole("feeders", feeders, 1, MOST_FEEDERS)
    return whole("feeder", feeder, 0, feeders - 1), feeders


class Marcher:
    """One feeder's part in its group, as steps of a core."""

    def __init__(
        self, core: Core, host: Callable[[], str | None], state: Gather, say: Callable[[str], None]
    ) -> None:
        self._core, self._host, self.state, self._say = core, host, state, say

    def beat(self) -> Steps[None]:
        while self.state.last.time < math.inf:
            if host := self._host():
                self._core.tell(host, self.state)
            yield Sleep(HEARTBEAT_SECONDS)

    def agree(self, time: float) -> Steps[Agreed]:
        core, state, began_at = self._core, self.state, self._core.now
        while True:
            answer = yield Ask(
                self._host, msgspec.structs.replace(state, time=time), patience_seconds=HEARTBEAT_SECONDS
            )
            # Feeders that were killed a moment ago may still hold their seats.
            is_patient = state.last.round >= 0 or core.now - began_at < 1.5 * FEEDER_SECONDS
            if isinstance(answer, Refused) and answer.for_now and is_patient:
                yield Sleep(HEARTBEAT_SECONDS / 5)
            elif answer is not None:
                self.state = msgspec.structs.replace(state, last=expect(answer, Agreed))
                return self.state.last
            if self._host() is None and core.now - began_at > PATIENCE_SECONDS:
                raise GridError("no broker answers; is the grid running, and has this machine joined it?")
            if state.last.round < 0 and core.now - began_at > QUIET_SECONDS:
                self._say(f"Waiting: the group {state.group} needs all its {state.feeders} feeders to join")

    def leave(self) -> Steps[None]:
        if self.state.last.time < math.inf:
            yield Ask(self._host, msgspec.structs.replace(self.state, is_leaving=True), patience_seconds=1.0)


class _Neighbour(Core):
    """Without a grid, whichever feeder on this machine has the group's lock hosts it."""

    def __init__(self, name: str) -> None:
        super().__init__()
        folder = folders.home() / "lockstep"
        if not folder.exists():
            folders.make_once(folder, {"keys": msgspec.json.encode(keys.generate())})
        self.loop = Loop(msgspec.json.decode((folder / "keys").read_bytes(), type=keys.Keys), Role.SUBMITTER)
        self._notice = folder / hashlib.sha256(name.encode()).hexdigest()[:32]
        self._lock = filelock.FileLock(self._notice.with_suffix(".lock"), thread_local=False)
        self._groups = Groups(self)
        self.host: str | None = None
        self.spawn(self._stand_by())

    def _stand_by(self) -> Steps[None]:
        while True:
            with contextlib.suppress(filelock.Timeout):
                self._lock.acquire(blocking=False)
                self.host = self.loop.listen(LOOPBACK)
                return folders.write_whole(self._notice, self.host.encode())
            with contextlib.suppress(FileNotFoundError):
                self.host = self._notice.read_text("ascii")
            yield Sleep(HEARTBEAT_SECONDS / 5)

    def handle(self, message: Message, caller: Caller) -> Message | None:
        return (
            self._groups.hear(message, caller)
            if isinstance(message, Gather)
            else super().handle(message, caller)
        )

    def close(self) -> None:
        # The last round's answers must get out.
        self.loop.close(linger_seconds=1.0 * self._lock.is_locked)
        if self._lock.is_locked:
            self._notice.unlink(missing_ok=True)
            self._lock.release()


class Lockstep:
    """A seat in a named group. Feeders on one machine need nothing more; those on several name a `grid`."""

    def __init__(
        self, name: str, feeder: int, feeders: int, grid: str | os.PathLike[str] | None = None
    ) -> None:
        importing.intercept({})
        feeder, feeders = check_seat(name, feeder, feeders)
        state = Gather(name, feeders, feeder, secrets.token_hex(8), Agreed())
        with contextlib.ExitStack() as stack:
            if grid is None:
                core = stack.enter_context(contextlib.closing(_Neighbour(name)))
                marcher = Marcher(core, lambda: core.host, state, connection.announcer())
                background = Background(core.loop, core)
            else:
                link = stack.enter_context(connection.standing(grid))
                marcher = Marcher(link.submitter, link.submitter.proxy, state, link.submitter.on_note)
                background = link.in_background()
            stack.callback(background.close)
            stack.callback(functools.partial(background.do, marcher.leave()))
            background.start(marcher.beat())
            self._close = weakref.finalize(self, stack.pop_all().close)
        self._marcher, self._background, self._is_untold = marcher, background, False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._close()

    def earliest(self, time: float) -> float:
        """Say when this feeder's next arrival is, or infinity, and wait for the earliest of the group's."""
        last = self._marcher.state.last
        if self._is_untold or last.time == time == math.inf:
            self._is_untold = False
            return last.time
        if not self._close.alive:
            raise ValueError("this feeder has left its group")
        if not float(time) >= last.time:
            raise ValueError(f"the arrival at {time!r} is in the past: the group is at {last.time!r}")
        agreed = self._background.do(self._marcher.agree(float(time)))
        if lost := agreed.lost - last.lost:
            self._is_untold = True
            raise FeederLost(f"the group {self._marcher.state.group}", lost)
        return agreed.time
