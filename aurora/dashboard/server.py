"""The dashboard's web server, on a thread."""

import contextlib
import errno
import socket
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

import uvicorn

from aurora import folders
from aurora.dashboard.app import Dashboard
from aurora.grid import connection
from aurora.host import access
from aurora.host.addresses import LOOPBACK, BrokerAddress

PORT = 7480


def token_file() -> Path:
    return folders.home() / "dashboard.token"


def _listen(address: str | None, has_tls: bool) -> tuple[socket.socket, str]:
    """Without an address, on the usual port if that is free."""
    place, is_loopback = access.resolve(address or LOOPBACK, PORT)
    if not (is_loopback or has_tls):
        raise ValueError(
            f"{place} is open to other machines, and its token runs code, so it needs --cert and --key"
        )
    host, _, port = place.rpartition(":")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host.strip("[]"), int(port)), family=family)
    except OSError as error:
        if address or error.errno != errno.EADDRINUSE:
            raise OSError(f"cannot listen on {place}: {error.strerror}") from None
        listener = socket.create_server((host, 0))
    return listener, f"http{'s' * has_tls}://{host}:{listener.getsockname()[1]}/"


@contextlib.contextmanager
def serving(
    broker: BrokerAddress, address: str | None = None, tls: tuple[Path, Path] | None = None
) -> Iterator[tuple[str, str]]:
    """Gives its address, and the same as a link with the token. `tls` is a certificate and its key."""
    with contextlib.ExitStack() as stack:
        listener, url = _listen(address, tls is not None)
        stack.enter_context(listener)
        link = stack.enter_context(connection.standing(broker))
        link.submitter.on_note = lambda _: None
        background = stack.enter_context(contextlib.closing(link.in_background()))
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=folders.cache("tasks"))))
        credential = access.credential(token_file(), may_make=True)
        config = uvicorn.Config(
            Dashboard(broker, link.submitter, background, folder, credential).application(),
            log_config=None,
            access_log=False,
            lifespan="off",
            timeout_graceful_shutdown=1,
            ssl_certfile=tls and tls[0],
            ssl_keyfile=tls and tls[1],
        )
        config.load()
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=[[listener]], name="aurora dashboard", daemon=True)
        thread.start()
        stack.callback(thread.join, 3.0)
        stack.callback(setattr, server, "should_exit", True)
        yield url, f"{url}#token={credential.removeprefix('Bearer ')}"
