"""The base of every service, client and submitter: messages and time in, messages out.

A host calls `receive` and `tick`, commits the core's disk, and only then sends its `outbox`.
Anything that takes several steps is a task: a generator that yields what it is waiting for.
"""

import logging
import math
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from aurora.protocol.messages import HEARTBEAT_SECONDS, Admissions, Assignment, Message, Refused
from aurora.protocol.wire import Envelope

T = TypeVar("T")

# Silent unless a daemon gives it a handler.
log = logging.getLogger("aurora")
log.addHandler(logging.NullHandler())

# The address of a server, or the connection of someone who has called us.
Peer = str | bytes


class Disk(Protocol):
    """Keys and values. What a core has written is durable before anything it has said is sent."""

    def get(self, key: str) -> bytes | None: ...
    def put(self, key: str, value: bytes | memoryview) -> None: ...
    def delete(self, key: str) -> None: ...

    def sizes(self, prefix: str) -> dict[str, int]:
        """The keys that start so, in order, and the lengths of their values."""

    def free_bytes(self) -> float: ...


@dataclass(slots=True)
class Caller:
    peer: Peer
    number: int


@dataclass(slots=True)
class Ask:
    """Repeat a request until it is answered. The task resumes with None if it runs out of patience."""

    # A function is for an address that may change, or not be known yet.
    peer: Peer | Callable[[], Peer | None]
    message: Message
    repeat_seconds: float = 0.5
    patience_seconds: float = math.inf


@dataclass(slots=True)
class Sleep:
    """With 0 seconds, this lets `now` catch up after a computation."""

    seconds: float
    # `Core.wake` with this object ends it early.
    until: object = None


class Task:
    """Yielding a task waits for it to end, and resumes with its result or raises its exception."""

    def __init__(self, steps: "Steps[Any]", parent: "Task | None") -> None:
        self.steps = steps
        self.parent = parent
        self.is_done = False
        self.result: Any = None
        self.waiting: Ask | Sleep | Task | None = None
        self.wake_at = -math.inf
        self.number = 0
        self.repeats = 0
        self.give_up_at = math.inf
        # Only these may answer its request.
        self.asked: set[Peer] = set()
        self.children: dict[Task, None] = {}


Steps = Generator[Ask | Sleep | Task, Any, T]


class GridError(Exception):
    """The grid could not do what it was asked to, through no fault of the model."""


def expect(answer: Message | None, wanted: type[T]) -> T:
    if not isinstance(answer, wanted):
        raise GridError(
            answer.reason if isinstance(answer, Refused) else f"unexpected answer: {answer!r:.200}"
        )
    return answer


def insist(ask: Ask) -> Steps[Message | None]:
    """Ask until the answer is not a refusal for now."""
    while isinstance(answer := (yield ask), Refused) and answer.for_now:
        yield Sleep(HEARTBEAT_SECONDS / 2)
    return answer  # type: ignore[no-any-return]


class Core:
    def __init__(self) -> None:
        self.now = 0.0
        # Whom its host is to admit, beside the broker and the holders of its own key.
        self.admissions = Admissions("", {})
        self.outbox: list[tuple[Peer, Envelope]] = []
        # Dicts serve as sets that keep their order. A task that waits for no time costs nothing meanwhile.
        self._timed: dict[Task, None] = {}
        self._asking: dict[int, Task] = {}
        self._sleeping: dict[int, dict[Task, None]] = {}
        self._current: Task | None = None
        self._asked = 0

    def handle(self, message: Message, caller: Caller) -> Message | None:
        """Answer a message now, or return None and perhaps `answer` it later."""
        return self.unexpected(message, caller)

    def unexpected(self, message: Message, caller: Caller) -> Message | None:
        return Refused(f"a {type(self).__name__} takes no {type(message).__name__}")

    def answer(self, caller: Caller, message: Message) -> None:
        self.outbox.append((caller.peer, Envelope(-caller.number, message)))

    def tell(self, peer: Peer, message: Message) -> None:
        self.outbox.append((peer, Envelope(0, message)))

    def spawn(self, steps: Steps[Any], *, is_child: bool = False) -> Task:
        """Start a task. A child is cancelled when its parent ends, and its exception goes to the parent."""
        task = Task(steps, self._current if is_child else None)
        if task.parent:
            task.parent.children[task] = None
        self._timed[task] = None
        return task

    def cancel(self, task: Task | None) -> None:
        if task and not task.is_done:
            self._end(task)
            if task is not self._current:
                task.steps.close()

    def wake(self, token: object) -> None:
        for task in self._sleeping.pop(id(token), ()):
            self._set_alarm(task, -math.inf)

    def ask_again(self, peer: Peer) -> None:
        """The connection has been replaced, so no answer will come to what was asked on it."""
        for task in self._asking.values():
            if peer in task.asked:
                self._set_alarm(task, -math.inf)

    def together(self, jobs: Iterable[Steps[T]], at_once: int) -> Steps[list[T]]:
        """Run jobs, a few at a time, and return their results in order."""
        tasks: list[Task] = []
        results = []
        try:
            for job in jobs:
                tasks.append(self.spawn(job, is_child=True))
                if len(tasks) == at_once:
                    results.append((yield tasks[0]))
                    del tasks[0]
            for task in tasks:
                results.append((yield task))
        finally:
            # The caller may survive one job's exception, and must not then meet another's.
            for task in tasks:
                self.cancel(task)
        return results

    @property
    def wake_at(self) -> float:
        return min([task.wake_at for task in self._timed], default=math.inf)

    def receive(self, peer: Peer, envelope: Envelope, now: float) -> None:
        self.now = now
        if envelope.number >= 0:
            caller = Caller(peer, envelope.number)
            answer = self.handle(envelope.message, caller)
            # What was only told gets no answer, but for a worker's assignment.
            if answer is not None and (caller.number or isinstance(answer, Assignment)):
                self.answer(caller, answer)
            return
        task = self._asking.get(-envelope.number)
        if task and peer in task.asked:
            self._resume(task, envelope.message)

    def tick(self, now: float) -> None:
        self.now = now
        for task in [task for task in self._timed if task.wake_at <= now]:
            if task.is_done or task.wake_at > now:
                continue
            if isinstance(task.waiting, Ask) and now < task.give_up_at:
                self._send(task, task.waiting)
            else:
                self._resume(task, task.waiting.result if isinstance(task.waiting, Task) else None)

    def _resume(self, task: Task, value: Any, error: Exception | None = None) -> None:
        self._stop_waiting(task)
        self._current = task
        try:
            waiting = task.waiting = task.steps.throw(error) if error else task.steps.send(value)
        except StopIteration as ending:
            task.result = ending.value
            self._end(task)
            return
        except Exception as failure:
            self._end(task)
            if task.parent is None:
                raise
            self._resume(task.parent, None, failure)
            return
        finally:
            self._current = None
        if task.is_done:
            return
        if isinstance(waiting, Ask):
            self._asked += 1
            task.number, task.repeats, task.give_up_at = self._asked, 0, self.now + waiting.patience_seconds
            self._asking[task.number], task.asked = task, set()
            self._send(task, waiting)
            return
        if (token := _token(waiting)) is not None:
            self._sleeping.setdefault(id(token), {})[task] = None
        if isinstance(waiting, Sleep):
            self._set_alarm(task, self.now + waiting.seconds)
        else:
            self._set_alarm(task, self.now if waiting.is_done else math.inf)

    def _set_alarm(self, task: Task, time: float) -> None:
        task.wake_at = time
        if time < math.inf:
            self._timed[task] = None
        else:
            self._timed.pop(task, None)

    def _stop_waiting(self, task: Task) -> None:
        if isinstance(task.waiting, Ask):
            self._asking.pop(task.number, None)
        elif sleepers := self._sleeping.get(key := id(_token(task.waiting))):
            sleepers.pop(task, None)
            if not sleepers:
                del self._sleeping[key]
        task.waiting = None

    def _send(self, task: Task, ask: Ask) -> None:
        peer = ask.peer() if callable(ask.peer) else ask.peer
        if peer is None:
            delay = 0.01
        else:
            task.asked.add(peer)
            self.outbox.append((peer, Envelope(task.number, ask.message)))
            delay = ask.repeat_seconds * min(1 << task.repeats, 8)
            task.repeats = min(task.repeats + 1, 3)
        self._set_alarm(task, min(self.now + delay, task.give_up_at))

    def _end(self, task: Task) -> None:
        if task.is_done:
            return
        task.is_done = True
        self._stop_waiting(task)
        self._timed.pop(task, None)
        if task.parent:
            task.parent.children.pop(task, None)
        for child in list(task.children):
            self.cancel(child)
        self.wake(task)


def _token(waiting: Ask | Sleep | Task | None) -> object:
    """What wakes a task early."""
    return waiting.until if isinstance(waiting, Sleep) else waiting
