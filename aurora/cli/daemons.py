"""The programs of a standing grid."""

import contextlib
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from aurora.cli.terminal import ConfigOption, application, command, read_config, show_log
from aurora.host import disk, keys
from aurora.host.config import BROKER_PORT, BrokerAddress, Host, Port, Section
from aurora.host.nodes import LOOPBACK, Nodes, Place
from aurora.protocol.core import log
from aurora.protocol.messages import Role

a2broker, a2proxy, a2statesrv, a2msgsrv, a2client = (application() for _ in range(5))


class BrokerSettings(Section):
    ip: Host = msgspec.field(default=LOOPBACK, name="IP")
    port: Port = BROKER_PORT


class ServiceSettings(Section):
    ip: Host | None = msgspec.field(default=None, name="IP")
    port: Port = 0


@contextlib.contextmanager
def serving(role: Role) -> Iterator[Nodes]:
    """Runs whatever the body starts, until the process is told to stop."""
    with command(), contextlib.suppress(KeyboardInterrupt), Nodes(keys.load(role), disk.claim) as nodes:
        show_log()
        yield nodes
        while True:
            nodes.check()
            time.sleep(0.2)


def _serve(program: str, config: Path | None, start: Callable[[Nodes, str, Place], str]) -> None:
    with serving(Role.SERVICE) as nodes:
        ini = read_config(program, config, "Broker", "Configuration")
        broker, own = ini.section("Broker", BrokerAddress), ini.section("Configuration", ServiceSettings)
        place = Place.that_others_dial(own.ip or broker.facing_address(), own.port)
        log.info("%s is listening on %s", program, start(nodes, broker.endpoint, place))


@a2broker.command(epilog=a2broker.info.epilog)
def broker(config: ConfigOption = None) -> None:
    """The broker: tells everyone else where the master proxy is."""
    with serving(Role.SERVICE) as nodes:
        own = read_config("a2broker", config, "Configuration").section("Configuration", BrokerSettings)
        log.info("a2broker is listening on %s", nodes.broker(Place(own.ip, own.port)))


@a2proxy.command(epilog=a2proxy.info.epilog)
def proxy(config: ConfigOption = None) -> None:
    """The proxy: takes packages, and leases their work units to clients."""
    _serve("a2proxy", config, Nodes.proxy)


@a2statesrv.command(epilog=a2statesrv.info.epilog)
def state_store(config: ConfigOption = None) -> None:
    """The state store: keeps code, checkpoints and records."""
    _serve("a2statesrv", config, Nodes.state_store)


@a2msgsrv.command(epilog=a2msgsrv.info.epilog)
def message_store(config: ConfigOption = None) -> None:
    """The message store: passes events between clients, and tells each how far it may run."""
    _serve("a2msgsrv", config, Nodes.message_store)


@a2client.command(epilog=a2client.info.epilog)
def client(config: ConfigOption = None) -> None:
    """A client: runs work units on one core of this machine."""
    with serving(Role.CLIENT) as nodes:
        address = read_config("a2client", config, "Broker").section("Broker", BrokerAddress)
        log.info("a2client is joining %s as %s", address.endpoint, nodes.client(address.endpoint))
