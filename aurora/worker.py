"""The process in which a client runs models."""

import contextlib
import functools
import hashlib
import mmap
import os
import sys
import threading
from typing import Any

import msgspec

from aurora import folders
from aurora.client.worker import Worker
from aurora.host import environments, output, system
from aurora.host.board import Board
from aurora.host.child import Orders
from aurora.host.errands import ProgramErrand
from aurora.host.loop import SPIN_SECONDS, Loop
from aurora.kernel import compiled, foreign_tasks, native, shipping
from aurora.model.tasks import Tasks
from aurora.protocol.messages import Role


class CachedLibrary:
    def __init__(self, orders: Orders) -> None:
        self._orders = orders
        self.take_output = output.copy_streams() if orders.is_standing else str

    def cached_code(self, sha256: str) -> bytes | None:
        with contextlib.suppress(OSError):
            code = (folders.cache("code") / sha256).read_bytes()
            if hashlib.sha256(code).hexdigest() == sha256:
                return code
        return None

    def keep_code(self, sha256: str, code: bytes) -> None:
        with contextlib.suppress(OSError):
            folders.write_whole(folders.cache("code") / sha256, code)

    def load(self, code: bytes, model: bytes, requirements: list[str]) -> Any:
        environments.provide(requirements, self._orders.may_install)
        shipping.install(code)
        cargo = shipping.unpack(model)
        if isinstance(cargo, shipping.Shipment):
            # Now, so that no Deadline counts the compiler's time.
            native.core()
            compiled.compile_ahead(cargo.program)
            return cargo.open
        if not isinstance(cargo, Tasks):
            return cargo.settle(self._orders.scratch)
        with shipping.importing():
            make_plugin = cargo.plugin if isinstance(cargo.plugin, type) else foreign_tasks.load(cargo.plugin)
        assert self._orders.capability is not None
        # It must live to end what its tasks have started. The pipe tells it when.
        system.die_with_parent(False)
        return functools.partial(
            ProgramErrand, cargo, make_plugin, self._orders.capability, self._orders.scratch
        )


def _exit_when_closed(pipe: int) -> None:
    while os.read(pipe, 1024):
        pass
    system.kill_descendants()
    os._exit(0)


def main() -> None:
    system.die_with_parent()
    system.volunteer_for_oom()
    orders = msgspec.json.decode(input(), type=Orders)
    # The supervisor holds the other end, so it closes however the supervisor ends.
    threading.Thread(target=_exit_when_closed, args=[sys.stdin.fileno()], daemon=True).start()
    sys.stdin = open(os.devnull)  # noqa: SIM115
    board = None if orders.board is None else Board(mmap.mmap(orders.board, 0), SPIN_SECONDS)
    Loop(orders.keys, Role.CLIENT, orders.io_threads).run(
        Worker(orders.token, orders.supervisor, CachedLibrary(orders), board), is_eager=True
    )
