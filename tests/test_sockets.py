"""Keys and refusals, on real sockets."""

import contextlib
import sqlite3
import stat

import msgspec
import psutil
import pytest
import zmq
from processes import eventually

from aurora import folders
from aurora.client.supervisor import ClientOptions
from aurora.host import disk, keys
from aurora.host.disk import SqliteDisk
from aurora.host.loop import Loop, _Line
from aurora.host.nodes import Nodes, Place, StoreOptions, profile
from aurora.protocol import wire
from aurora.protocol.core import Ask, Core, GridError
from aurora.protocol.messages import (
    MOST_MESSAGE_BYTES,
    VERSION,
    FindMaster,
    Invite,
    Master,
    ProxyAlive,
    Refused,
    Remove,
    Reserve,
    Revoke,
    Role,
    Survey,
)
from aurora.services.master import ProxyOptions

QUESTION = wire.encode(wire.Envelope(1, FindMaster()))
KEYS = keys.generate()


def start_everything(nodes):
    address = nodes.broker(Place(), SqliteDisk())
    nodes.proxy(address, Place(), SqliteDisk(), ProxyOptions())
    nodes.state_store(address, Place(), SqliteDisk(), StoreOptions())
    nodes.message_store(address, Place(), StoreOptions())
    nodes.client(address, 1, ClientOptions("pushed", profile(), warm=0), place=Place())
    return address


@pytest.fixture
def broker():
    with Nodes(KEYS) as nodes:
        yield start_everything(nodes)
        nodes.check()


def ask(address, role, *frames):
    with contextlib.closing(Loop(KEYS, role)) as loop:
        dealer = loop.dial(address)
        dealer.send_multipart(frames)
        return wire.decode(dealer.recv()).message


def handshake(address, configure):
    """Whether a socket gets in."""
    with zmq.Context() as context, context.socket(zmq.DEALER) as dealer:
        dealer.linger = 0
        configure(dealer)
        with dealer.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED) as monitor:
            dealer.connect(address)
            event = int.from_bytes(monitor.recv_multipart()[0][:2], "little")
            dealer.disable_monitor()
            return event == zmq.EVENT_HANDSHAKE_SUCCEEDED


def with_key(server, owner):
    def configure(dealer):
        dealer.curve_serverkey = KEYS.public[server].encode()
        dealer.curve_publickey = owner.public[Role.CLIENT].encode()
        dealer.curve_secretkey = owner.secret[Role.CLIENT].encode()

    return configure


def test_every_socket_is_on_loopback_and_needs_a_key():
    def listening():
        return {
            each.laddr for each in psutil.Process().net_connections() if each.status == psutil.CONN_LISTEN
        }

    before, servers = listening(), (Role.SERVICE, Role.CLIENT)
    with Nodes(KEYS) as nodes:
        start_everything(nodes)
        ours = listening() - before
        assert [ip for ip, _ in ours] == ["127.0.0.1"] * 6
        for address in (f"tcp://{ip}:{port}" for ip, port in ours):
            eventually(lambda: any(handshake(address, with_key(key, KEYS)) for key in servers))  # noqa: B023
            assert not any(handshake(address, with_key(server, keys.generate())) for server in servers)
            assert not handshake(address, lambda dealer: None)


def test_a_clients_key_cannot_pose_as_a_proxy(broker):
    answer = ask(
        broker, Role.CLIENT, wire.encode(wire.Envelope(1, ProxyAlive("a", "b", "c", "tcp://127.0.0.1:1")))
    )
    assert answer == Refused("a client's key does not allow this ProxyAlive")


@pytest.mark.parametrize(
    ("frames", "words"),
    [
        ([b"\xc1 not a message"], "malformed"),
        ([b"", b"two frames"], "malformed"),
        ([msgspec.msgpack.encode([VERSION, 1, ["Watch", "id", -1]])], "malformed"),
        ([msgspec.msgpack.encode([VERSION + 1, 1, ["Novelty"]])], "upgrade"),
    ],
)
def test_a_bad_message_is_refused_and_disturbs_nobody(broker, frames, words):
    assert words in ask(broker, Role.SUBMITTER, *frames).reason
    answer = ask(broker, Role.SUBMITTER, QUESTION)
    assert isinstance(answer, Master) or answer.for_now


def test_keys_are_made_once_and_are_private():
    client, service = keys.founding(Role.CLIENT), keys.founding(Role.SERVICE)
    assert (client.public, list(client.secret)) == (service.public, [Role.CLIENT])
    if psutil.POSIX:
        assert {stat.S_IMODE(file.stat().st_mode) for file in (folders.home() / "keys").iterdir()} == {0o600}
    (folders.home() / "keys" / "client.key").write_text("{}")
    with pytest.raises(GridError, match=r"client\.key is missing or damaged"):
        keys.founding(Role.CLIENT)


def test_two_services_on_one_machine_get_a_file_each():
    first, second = disk.claim("proxy"), disk.claim("proxy")
    first.put("key", b"value")
    first.commit()
    first.close()
    again = disk.claim("proxy")
    assert (again.name, again.get("key"), second.get("key")) == (first.name, b"value", None)


def test_a_later_format_is_refused(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "later")) as database:
        database.execute(f"PRAGMA user_version = {disk.FORMAT + 1}")
    with pytest.raises(GridError, match="later release"):
        SqliteDisk(tmp_path / "later")


def test_an_oversized_message_ends_only_its_own_connection(broker):
    with contextlib.closing(Loop(KEYS, Role.SUBMITTER)) as loop:
        dealer = loop.dial(broker)
        with dealer.get_monitor_socket(zmq.EVENT_DISCONNECTED) as monitor:
            dealer.send(bytes(MOST_MESSAGE_BYTES + 1))
            assert monitor.recv_multipart()
            dealer.disable_monitor()
    answer = ask(broker, Role.SUBMITTER, QUESTION)
    assert isinstance(answer, Master) or answer.for_now


@pytest.mark.parametrize(
    "message",
    [
        Remove("run"),
        Reserve("a", "b", 1, 0, 0),
        Survey(),
        Revoke("submitter"),
        Invite("me", Role.SERVICE, "k" * 40),
    ],
    ids=lambda message: type(message).__name__,
)
def test_a_clients_key_cannot_upload_cancel_or_invite(broker, message):
    assert "key does not allow" in ask(broker, Role.CLIENT, wire.encode(wire.Envelope(1, message))).reason


def test_a_service_says_nothing_until_its_full_disk_has_taken_the_write(tmp_path, caplog):
    data = SqliteDisk(tmp_path / "broker")
    data._db.execute("PRAGMA max_page_count = 1")
    data.put("large", bytes(1 << 20))
    with Nodes(KEYS) as nodes, contextlib.closing(Loop(KEYS, Role.SUBMITTER)) as loop:
        dealer = loop.dial(nodes.broker(Place(), data))
        dealer.send(QUESTION)
        eventually(lambda: "database or disk is full" in caplog.text)
        assert not dealer.poll(0)
        data._db.execute("PRAGMA max_page_count = 1000")
        assert wire.decode(dealer.recv()).message.for_now
    assert (data.pending, data.sizes("large")) == ({}, {"large": 1 << 20})


def test_a_server_cannot_make_requests_of_whoever_dials_it():
    for number in (0, 1):
        with pytest.raises(wire.Unacceptable, match="a server may not send a Remove"):
            wire.decode(wire.encode(wire.Envelope(number, Remove("run"))))


def test_only_the_peer_that_was_asked_can_answer():
    def asking():
        return (yield Ask("store", Survey()))

    core = Core()
    task = core.spawn(asking())
    core.tick(0.0)
    for peer in ("client", "store"):
        core.receive(peer, wire.Envelope(-1, Refused(peer)), 0.0)
    assert task.result == Refused("store")


def test_a_bulky_request_is_repeated_only_once_it_has_left_the_queue():
    line, data = _Line(None, 0.0), b"the request"
    sent = [line.in_place_of(7, data, 1 << 20) for _ in range(3)]
    assert [each is data for each in sent] == [True, False, False]
    line.hear(wire.decode(sent[1], Role.CLIENT).number, 10)
    assert line.in_place_of(7, data, 1 << 20) is data
