"""What Dask runs on each of its workers."""

import asyncio
import secrets
import subprocess
import sys
from typing import Any, Self

import msgspec
from distributed import WorkerPlugin

from aurora.host import system
from aurora.host.keys import Keys
from aurora.pool.lodger import Terms
from aurora.protocol.core import log

RESTART_SECONDS = 3.0


class Lodging(WorkerPlugin):  # type: ignore[misc]
    """The client is a process of its own, so that no task of Dask's can hold up its heartbeats."""

    def __init__(self, terms: Terms) -> None:
        self._terms = msgspec.json.encode(terms)

    async def setup(self, worker: Any) -> None:
        terms = msgspec.json.decode(self._terms, type=Terms)
        terms.cores, terms.memory_bytes = worker.state.nthreads, worker.memory_manager.memory_limit or 0
        self._start(terms)
        self._keeper = asyncio.create_task(self._keep(terms))

    def _start(self, terms: Terms) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "aurora.pool.lodger"],
            stdin=subprocess.PIPE,
            bufsize=0,
            **system.out_of_reach_of_ctrl_c(),
        )
        assert self._process.stdin is not None
        self._pipe = self._process.stdin
        self._pipe.write(msgspec.json.encode(terms) + b"\n")

    async def _keep(self, terms: Terms) -> None:
        while True:
            await asyncio.sleep(RESTART_SECONDS)
            if (code := self._process.poll()) is not None:
                log.warning("Aurora's client ended with code %d; starting another", code)
                self._pipe.close()
                self._start(terms)

    async def teardown(self, worker: Any) -> None:
        self._keeper.cancel()
        self._pipe.close()
        while self._process.poll() is None:
            await asyncio.sleep(0.05)


class Attachment:
    """It lasts as long as the cluster does, or until it is closed."""

    def __init__(self, dask_client: Any, broker: str, keys: Keys, may_install: bool) -> None:
        self._client, self._name = dask_client, f"aurora-{secrets.token_hex(4)}"
        dask_client.register_plugin(Lodging(Terms(broker, keys, may_install)), name=self._name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """The clients hand their units back, and leave."""
        self._client.unregister_worker_plugin(self._name)
