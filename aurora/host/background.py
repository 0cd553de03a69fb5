"""A core on a thread of its own, which a program gives work to while it gets on with its own."""

import threading
from collections.abc import Callable
from concurrent import futures
from typing import TypeVar

from aurora.host.loop import Loop
from aurora.protocol.core import Core, Steps, Task

T = TypeVar("T")


class Background:
    def __init__(self, loop: Loop, core: Core, check: Callable[[], None] = lambda: None) -> None:
        self._loop, self._core, self._check = loop, core, check
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._serve, name="aurora background", daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        try:
            self._loop.run(self._core)
        except BaseException as error:
            self._error = error

    def start(self, steps: Steps[None]) -> None:
        self._loop.call(lambda: self._core.spawn(steps))

    def do(self, steps: Steps[T]) -> T:
        outcome, tasks = futures.Future[T](), list[Task]()

        def report() -> Steps[None]:
            try:
                outcome.set_result((yield from steps))
            except Exception as error:
                outcome.set_exception(error)

        self._loop.call(lambda: tasks.append(self._core.spawn(report())))
        try:
            while not futures.wait([outcome], 0.2).done:
                self._check()
                if self._error:
                    raise self._error
        finally:
            if not outcome.done():
                self._loop.call(lambda: self._core.cancel(tasks[0]))
        return outcome.result()

    def close(self) -> None:
        self._loop.stop()
        self._thread.join()
