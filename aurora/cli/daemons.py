"""The services of a standing grid."""

import contextlib
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from aurora.cli import serving, settings
from aurora.cli.serving import DaemonOption, JoinOption, LogOption, Service
from aurora.cli.settings import SECTION
from aurora.cli.terminal import ConfigOption, GridOption, application, broker_of, command, read_config
from aurora.dashboard import what_it_lacks
from aurora.host import addresses, disk, keys
from aurora.host.addresses import EVERYWHERE, BrokerAddress
from aurora.host.config import ConfigError, Ini
from aurora.host.nodes import Place
from aurora.protocol.core import log
from aurora.protocol.directory import show
from aurora.protocol.messages import Role
from aurora.services.master import ProxyOptions

T = TypeVar("T", bound=settings.Common)

a2broker, a2proxy, a2statesrv, a2msgsrv = (application() for _ in range(4))


def _disk(service: Service, name: str, is_durable: bool = True) -> disk.SqliteDisk:
    return service.enter_context(contextlib.closing(disk.claim(name, is_durable)))


def _read(program: str, config: Path | None, kind: type[T]) -> tuple[Ini, T]:
    ini = read_config(program, config)
    ini.expect("Broker", SECTION)
    return ini, ini.section(SECTION, kind)


@contextlib.contextmanager
def _member(
    program: str, ini: Ini, own: settings.Common, log_file: Path | None, daemon: bool
) -> Iterator[tuple[Service, str, Place]]:
    """The body starts the service, given the broker's address and its own place."""
    broker = addresses.broker_in(ini, Role.SERVICE)
    place, own_keys = own.place(ini, broker), keys.load(Role.SERVICE, broker.ip, broker.port)
    with serving.serving(program, own_keys, own.threads, log_file or own.log_file, daemon) as service:
        yield service, broker.endpoint, place
        service.wait()


@a2broker.command(epilog=a2broker.info.epilog)
def broker(config: ConfigOption = None, log_file: LogOption = None, daemon: DaemonOption = False) -> None:
    """The broker: names the master proxy, relays its changes to standbys, and issues keys."""
    with command():
        ini, own = _read("a2broker", config, settings.BrokerSettings)
        usual, aliases = ini.section("Broker", BrokerAddress), own.aliases(ini)
        host, port = own.bind or own.ip or usual.ip, usual.port if own.port is None else own.port
        known_as = next(
            each for each in (own.ip, host, socket.gethostname()) if each not in (None, EVERYWHERE)
        )
        log_file = log_file or own.log_file
        with serving.serving(
            "a2broker", keys.founding(Role.SERVICE), own.threads, log_file, daemon
        ) as service:
            data, beat_seconds = _disk(service, "broker"), own.proxy_heartbeat / 1000
            address = service.nodes.broker(Place(host, port), data, beat_seconds, aliases)
            addresses.announce(BrokerAddress(str(known_as), int(address.rpartition(":")[2])))
            log.info("a2broker is listening on %s", show(address))
            service.wait()


@a2proxy.command(epilog=a2proxy.info.epilog)
def proxy(
    config: ConfigOption = None,
    log_file: LogOption = None,
    daemon: DaemonOption = False,
    join: JoinOption = None,
) -> None:
    """A proxy: the master takes packages and leases their work units to clients; any others stand by."""
    with command():
        serving.join(join, Role.SERVICE)
        ini, own = _read("a2proxy", config, settings.ProxySettings)
        options = own.options(ini)
        with _member("a2proxy", ini, own, log_file, daemon) as (service, broker, place):
            data = _disk(service, "proxy", own.fault_tolerance_save_to_disk)
            log.info(
                "a2proxy %s is at %s", data.name, show(service.nodes.proxy(broker, place, data, options))
            )


@a2statesrv.command(epilog=a2statesrv.info.epilog)
def state_store(
    config: ConfigOption = None,
    log_file: LogOption = None,
    daemon: DaemonOption = False,
    join: JoinOption = None,
) -> None:
    """A state store: keeps code, checkpoints and records."""
    with command():
        serving.join(join, Role.SERVICE)
        ini, own = _read("a2statesrv", config, settings.StateStoreSettings)
        with _member("a2statesrv", ini, own, log_file, daemon) as (service, broker, place):
            data = _disk(service, "statesrv", own.fault_tolerance_save_to_disk)
            address = service.nodes.state_store(broker, place, data, own.options())
            log.info("a2statesrv %s is at %s", data.name, show(address))


@a2msgsrv.command(epilog=a2msgsrv.info.epilog)
def message_store(
    config: ConfigOption = None,
    log_file: LogOption = None,
    daemon: DaemonOption = False,
    join: JoinOption = None,
) -> None:
    """A message store: passes events between clients, and tells each how far it may run."""
    with command():
        serving.join(join, Role.SERVICE)
        ini, own = _read("a2msgsrv", config, settings.MessageStoreSettings)
        with _member("a2msgsrv", ini, own, log_file, daemon) as (service, broker, place):
            if not own.fault_tolerance_save_to_disk:
                log.warning(
                    "Messages are saved within checkpoints; set FaultToleranceSaveToDisk on a2statesrv"
                )
            log.info("a2msgsrv is at %s", show(service.nodes.message_store(broker, place, own.options())))


def up(
    grid: Annotated[
        str | None, typer.Option(help="Where to listen: HOST:PORT, or an ini with [Broker].")
    ] = None,
    config: ConfigOption = None,
    log_file: LogOption = None,
    daemon: DaemonOption = False,
    with_dashboard: Annotated[bool, typer.Option("--dashboard/--no-dashboard", help="On loopback.")] = True,
) -> None:
    """Start a broker, a proxy, a state store and a message store, and a dashboard."""
    with command():
        ini = read_config("aurora", config)
        ini.expect("Broker")
        at = addresses.find_broker(grid) if grid else ini.section("Broker", BrokerAddress)
        if at.ip == EVERYWHERE:
            raise ConfigError("give one of this machine's own addresses, because clients are told to dial it")
        with serving.serving("aurora", keys.founding(Role.SERVICE), 1, log_file, daemon) as service:
            nodes, place = service.nodes, Place(at.ip)
            address = nodes.broker(Place(at.ip, at.port), _disk(service, "broker"))
            nodes.proxy(address, place, _disk(service, "proxy"), ProxyOptions())
            nodes.state_store(
                address, place, _disk(service, "statesrv"), settings.StateStoreSettings().options()
            )
            nodes.message_store(address, place, settings.MessageStoreSettings().options())
            addresses.announce(at)
            if with_dashboard and (lack := what_it_lacks()):
                log.info("No link, since %s", lack)
            elif with_dashboard:
                _open_dashboard(service, at)
            log.info("The grid is up at %s", show(address))
            service.wait()


def _open_dashboard(
    service: Service, broker: BrokerAddress, address: str | None = None, tls: tuple[Path, Path] | None = None
) -> None:
    from aurora.dashboard import server

    url, link = service.enter_context(server.serving(broker, address, tls))
    log.info("The dashboard is at %s, and its token is in %s", url, server.token_file())
    # The link holds the token, so it stays out of logs.
    if not service.is_in_background:
        print(f"Open {link}", flush=True)


def dashboard(
    listen: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Default: 127.0.0.1:7480, or a free port.")
    ] = None,
    cert: Annotated[
        Path | None, typer.Option(exists=True, help="For TLS, which any address but loopback needs.")
    ] = None,
    key: Annotated[Path | None, typer.Option(exists=True, help="The certificate's private key.")] = None,
    grid: GridOption = None,
    config: ConfigOption = None,
    log_file: LogOption = None,
    daemon: DaemonOption = False,
) -> None:
    """Serve a standing grid as a web page, and its metrics for Prometheus."""
    with command():
        if lack := what_it_lacks():
            raise ModuleNotFoundError(lack)
        if (cert is None) != (key is None):
            raise ValueError("--cert and --key go together")
        at = broker_of(grid, config)
        with serving.serving(
            "dashboard", keys.load(Role.SUBMITTER, at.ip, at.port), 1, log_file, daemon
        ) as service:
            _open_dashboard(service, at, listen, (cert, key) if cert and key else None)
            service.wait()
