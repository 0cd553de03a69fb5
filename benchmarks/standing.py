"""A standing grid of real daemons on loopback, for benchmarks."""

import contextlib
import json
import os
import queue
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

SERVICES = ("a2broker", "a2proxy", "a2statesrv", "a2msgsrv")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _spawn(function, *arguments):
    def quietly():
        with contextlib.suppress(OSError):
            function(*arguments)

    threading.Thread(target=quietly, daemon=True).start()


def _relay(listener, port, seconds):
    """Passes connections on, and holds what they carry for that long each way."""

    def read(source, held):
        while data := source.recv(1 << 20):
            held.put((time.monotonic() + seconds, data))

    def write(held, sink):
        while True:
            due_at, data = held.get()
            time.sleep(max(due_at - time.monotonic(), 0.0))
            sink.sendall(data)

    while True:
        ends = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
        for source, sink in (ends, ends[::-1]):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            _spawn(read, source, held := queue.SimpleQueue())
            _spawn(write, held, sink)


@contextlib.contextmanager
def standing_grid(clients, services=SERVICES, round_trip=0.0, cores=1):
    """Gives its `address` and its `clients`' processes, once all have joined.

    `round_trip` is the seconds that the network adds to each exchange with the message store.
    """
    port, store_port = free_port(), free_port()
    own = {"a2client": f"Cores = {cores}\nDedicated = true"}
    with contextlib.ExitStack() as stack:
        # Here, because the system's temporary folder may be memory.
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="."))).absolute()
        stack.enter_context(mock.patch.dict(os.environ, AURORA_HOME=str(home)))

        def start(program):
            if not (ini := home / f"{program}.ini").exists():
                ini.write_text(f"[Broker]\nPort = {port}\n[Configuration]\n{own.get(program, '')}")
            words = [Path(sys.executable).with_name(program), "-c", ini]
            process = stack.enter_context(subprocess.Popen(words, stderr=subprocess.DEVNULL))
            stack.callback(process.terminate)
            return process

        if round_trip:
            own["a2msgsrv"] = f"Bind = 127.0.0.1\nIP = 127.0.0.2\nPort = {store_port}"
            listener = stack.enter_context(socket.create_server(("127.0.0.2", store_port)))
        for program in services:
            start(program)
        processes, address = [start("a2client") for _ in range(clients)], f"127.0.0.1:{port}"
        status = [sys.executable, "-m", "aurora", "status", "--json", "--grid", address]
        while (
            len(json.loads(subprocess.check_output(status, stderr=subprocess.DEVNULL))["clients"]) < clients
        ):
            time.sleep(0.5)
        if round_trip:
            _spawn(_relay, listener, store_port, round_trip / 2)
        yield SimpleNamespace(address=address, clients=processes)
