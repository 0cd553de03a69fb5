"""The process in which a client runs models."""

import contextlib
import hashlib
import os
import sys
import threading

import msgspec

from aurora import folders
from aurora.client.worker import OpenWork, Worker
from aurora.host import system
from aurora.host.child import Orders
from aurora.host.loop import Loop
from aurora.kernel import shipping
from aurora.protocol.messages import Role


class CachedLibrary:
    def cached_code(self, sha256: str) -> bytes | None:
        with contextlib.suppress(OSError):
            code = (folders.cache("code") / sha256).read_bytes()
            if hashlib.sha256(code).hexdigest() == sha256:
                return code
        return None

    def keep_code(self, sha256: str, code: bytes) -> None:
        with contextlib.suppress(OSError):
            folders.write_whole(folders.cache("code") / sha256, code)

    def load(self, code: bytes, model: bytes) -> OpenWork:
        shipping.install(code)
        return shipping.unpack(model).open


def _exit_when_closed(pipe: int) -> None:
    while os.read(pipe, 1024):
        pass
    os._exit(0)


def main() -> None:
    system.die_with_parent()
    orders = msgspec.json.decode(input(), type=Orders)
    # The supervisor holds the other end, so it closes however the supervisor ends.
    threading.Thread(target=_exit_when_closed, args=[sys.stdin.fileno()], daemon=True).start()
    sys.stdin = open(os.devnull)  # noqa: SIM115
    loop = Loop(orders.keys, Role.CLIENT)
    loop.dial(orders.supervisor, Role.CLIENT)
    loop.run(Worker(orders.number, orders.supervisor, CachedLibrary()))
