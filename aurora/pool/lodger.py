"""A client that takes its orders on standard input, and hands its units back when that closes."""

import os
import signal
import sys
import threading
import time

import msgspec

from aurora.client.supervisor import ClientOptions
from aurora.host import nodes, scores
from aurora.host.keys import Keys

HAND_BACK_SECONDS = 10.0


class Terms(msgspec.Struct):
    broker: str
    keys: Keys
    may_install: bool
    cores: int = 1
    memory_bytes: int = 0


def _wait_for_close(pipe: int) -> None:
    while os.read(pipe, 1024):
        pass


def main() -> None:
    terms, signals = msgspec.json.decode(input(), type=Terms), list[int]()
    # As a batch system ends a job.
    signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))
    (landlord := threading.Thread(target=_wait_for_close, args=[sys.stdin.fileno()], daemon=True)).start()
    profile = msgspec.structs.replace(
        nodes.profile(),
        memory_bytes=terms.memory_bytes,
        whetstone=scores.score(scores.whetstone),
        dhrystone=scores.score(scores.dhrystone),
    )
    with nodes.Nodes(terms.keys) as host:
        options = ClientOptions(nodes.client_name(), profile)
        supervisor = host.client(terms.broker, terms.cores, options, may_install=terms.may_install)
        while landlord.is_alive() and not signals:
            landlord.join(0.2)
            host.check()
        supervisor.is_leaving, give_up_at = True, time.monotonic() + HAND_BACK_SECONDS
        while not supervisor.is_idle and time.monotonic() < give_up_at:
            time.sleep(0.05)


if __name__ == "__main__":
    main()
