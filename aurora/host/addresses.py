"""Where the broker is."""

import contextlib
import os
import socket
from pathlib import Path
from typing import Annotated

import msgspec
import psutil

from aurora import folders
from aurora.host import keys
from aurora.host.config import SUFFIXES, ConfigError, Host, Ini, Section
from aurora.host.loop import endpoint
from aurora.protocol.messages import Role

BROKER_PORT = 7470
LOOPBACK, EVERYWHERE = "127.0.0.1", "0.0.0.0"


class BrokerAddress(Section):
    ip: Host = msgspec.field(default=LOOPBACK, name="IP")
    port: Annotated[int, msgspec.Meta(ge=1, le=65535)] = BROKER_PORT

    def __str__(self) -> str:
        return f"{self.ip}:{self.port}"

    @property
    def endpoint(self) -> str:
        return endpoint(self.ip, self.port)

    def facing_address(self) -> str:
        """This machine's address on the way to the broker. Finding it sends nothing."""
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            try:
                probe.connect((self.ip, self.port))
            except OSError as error:
                raise ConfigError(f"there is no route to the broker at {self.ip}: {error.strerror}") from None
            return str(probe.getsockname()[0])


# HOST, HOST:PORT, a file of settings with a [Broker] section, or None for this machine's own grid.
Grid = str | os.PathLike[str] | BrokerAddress | None


class _Notice(msgspec.Struct):
    address: BrokerAddress
    process: int
    started_at: float


def announce(address: BrokerAddress) -> None:
    """Tell this machine's other programs where this process's broker is, for as long as it runs."""
    notice = _Notice(address, os.getpid(), psutil.Process().create_time())
    folders.write_whole(folders.home() / "broker.json", msgspec.json.encode(notice))


def default_broker(role: Role) -> BrokerAddress:
    """The one that invited this machine, else the one that runs on it, else the usual port here."""
    if (invited := keys.joined(role)) and invited.broker:
        return BrokerAddress(*invited.broker)
    with contextlib.suppress(OSError, msgspec.DecodeError, psutil.Error):
        notice = msgspec.json.decode((folders.home() / "broker.json").read_bytes(), type=_Notice)
        if abs(psutil.Process(notice.process).create_time() - notice.started_at) < 2:
            return notice.address
    return BrokerAddress()


def broker_in(ini: Ini, role: Role) -> BrokerAddress:
    given = ini.section("Broker", BrokerAddress)
    return given if ini.keys("Broker") else default_broker(role)


def find_broker(grid: Grid, role: Role = Role.SUBMITTER) -> BrokerAddress:
    if grid is None or isinstance(grid, BrokerAddress):
        return grid or default_broker(role)
    if not isinstance(grid, str) or grid.lower().endswith(SUFFIXES) or os.path.isfile(grid):
        return broker_in(Ini(Path(grid)), role)
    host, _, port = grid.removeprefix("tcp://").partition(":")
    try:
        return msgspec.convert({"IP": host, "Port": port or BROKER_PORT}, BrokerAddress, strict=False)
    except msgspec.ValidationError:
        raise ConfigError(f"a grid is HOST:PORT or an ini file, not {grid!r}") from None
