"""Why this machine cannot use a grid, found one step at a time."""

import socket
from collections.abc import Iterator

import zmq
from zmq.utils.monitor import recv_monitor_message

from aurora import folders
from aurora.grid.connection import Connection
from aurora.host import keys, system
from aurora.host.addresses import BrokerAddress
from aurora.host.keys import Keys
from aurora.host.loop import Loop
from aurora.protocol.core import GridError
from aurora.protocol.directory import show
from aurora.protocol.messages import VERSION, FindMaster, Master, Overview, Role, Survey

PATIENCE_SECONDS = 3.0
# Whether all is well, and what was found.
Finding = tuple[bool, str]


def _knock(what: str, address: str) -> Finding:
    host, _, port = (place := show(address)).rpartition(":")
    try:
        with socket.create_connection((host, int(port)), PATIENCE_SECONDS) as line:
            try:
                is_zeromq = line.recv(1) == b"\xff"
            except OSError:
                is_zeromq = False
    except socket.gaierror:
        return False, f"{what}: this machine cannot look up the name {host}. Check it, or use an IP address."
    except ConnectionRefusedError:
        return False, (
            f"{what}: nothing listens at {place}. Start it, and check its port. It listens only on loopback "
            "until it is given an address, as in `aurora up --grid HOST:PORT`."
        )
    except OSError as error:
        return False, (
            f"{what}: {place} cannot be reached ({error.strerror or 'no answer'}). The machine is off, or a "
            f"firewall blocks port {port}. Each service's Port can be fixed, so that a rule can allow it."
        )
    if not is_zeromq:
        return False, f"{what}: another program than Aurora listens at {place}. Check the port."
    return True, f"{what}: {place} can be reached."


def _shake_hands(broker: BrokerAddress, role: Role, own: Keys) -> Finding:
    loop, event = Loop(own, role), 0
    endings = (
        zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
    ) | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    try:
        monitors: list[zmq.Socket[bytes]] = []
        loop.dial(broker.endpoint, lambda dealer: monitors.append(dealer.get_monitor_socket(endings)))
        if monitors[0].poll(int(1000 * PATIENCE_SECONDS)):
            event = recv_monitor_message(monitors[0])["event"]
    finally:
        loop.close()
    if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
        return True, f"Key: the broker admits this machine as a {role.value}."
    fault = (
        "has been revoked, or the broker has lost it"
        if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH
        else "is for another grid"
    )
    return False, f"Key: this machine's {role.value} key {fault}. {_how_to_join(role)}"


def _how_to_join(role: Role) -> str:
    return f"On the broker's machine run `aurora invite --role {role.value}`, and here `aurora join TOKEN`."


def _look_inside(link: Connection, role: Role) -> Iterator[Finding]:
    try:
        master = link.ask(FindMaster(), Master, PATIENCE_SECONDS, of_broker=True)
        yield True, f"Version: both sides speak protocol {VERSION}."
        yield (found := _knock("Master proxy", master.address))
        if role is Role.CLIENT or not found[0]:
            return
        overview = link.ask(Survey(), Overview, PATIENCE_SECONDS)
    except GridError as error:
        yield False, f"{'Version' if 'speaks protocol' in str(error) else 'Grid'}: {error}."
        return
    for kind, program in (("state", "a2statesrv"), ("message", "a2msgsrv")):
        stores = [row.alive for row in overview.stores if row.alive.kind == kind]
        yield from (_knock(f"{kind.title()} store", store.address) for store in stores)
        if not stores:
            yield False, f"{kind.title()} store: the grid has none. Start {program}."
    yield (
        bool(overview.clients),
        f"Clients: {len(overview.clients):,}." + " Start a2client." * (not overview.clients),
    )
    if others := sorted({client.profile.python for client in overview.clients} - {system.PYTHON}):
        yield (
            True,
            (
                f"Python: some clients have {', '.join(others)}, and this machine {system.PYTHON}. "
                "They can run models that are in modules, but not those in a script or a notebook."
            ),
        )


def examine(broker: BrokerAddress, role: Role) -> Iterator[Finding]:
    yield (found := _knock("Broker", broker.endpoint))
    if not found[0]:
        return
    if not (keys.joined(role) or (folders.home() / "keys").exists()):
        other = " To compute, it needs only `--role client`." * (role is Role.SUBMITTER)
        yield False, f"Key: this machine has no {role.value} key. {_how_to_join(role)}{other}"
        return
    own = keys.load(role, broker.ip, broker.port)
    yield (found := _shake_hands(broker, role, own))
    if found[0]:
        with Connection(broker.endpoint, own, role) as link:
            link.submitter.on_note = lambda _: None
            yield from _look_inside(link, role)
