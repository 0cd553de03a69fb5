"""Real messages, spoiled at random, go to the services that they were meant for. None may raise."""

import copy
import math
import random

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mayhem import Errands, Witness, relays
from simulated import Grid

from aurora.grid.request import check
from aurora.grid.tasks import TaskRequest
from aurora.host import keys
from aurora.host.config import ConfigError, Ini
from aurora.model.tasks import Tasks
from aurora.protocol import wire
from aurora.protocol.core import GridError
from aurora.protocol.messages import PERMITTED, Forget, Invite, Remove, Revoke, Role, Survey
from aurora.protocol.runs import Needs

ODD = [None, True, -1, 0, 1, 2, 99, 2**31, 2**62, 2**64 - 1, -1.0, 1e300, math.inf, -math.inf, math.nan]
ODD += ["", "a/b", "x" * 300, "state", "\0", b"", b"\xff", [], [0, 0], [[]], {}, {0: 0}]
SERVICES = ("broker", "proxy", "proxy2", "states", "states2", "messages")


def spoil(value, rng):
    """With one part replaced, dropped or repeated."""
    if not isinstance(value, list | dict) or not value or rng.random() < 0.05:
        return copy.deepcopy(rng.choice(ODD))
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if (chance := rng.random()) < 0.05:
        del value[key]
    elif chance < 0.1 and isinstance(value, list):
        value.append(value[key])
    elif chance < 0.2 and isinstance(value, dict):
        value[rng.choice([0, 1, 7, 10**6, "x"])] = value.pop(key)
    else:
        value[key] = spoil(value[key], rng)
    return value


def fuzz(seed):
    rng, grid, accepted = random.Random(seed), Grid(0, seed, services=SERVICES), 0
    grid.add_client(2, library=Errands())
    grid.add_client(1, is_push=True, library=Errands())
    asides = [Survey(), Remove("x"), Forget("x"), Revoke("x"), Invite("x", Role.CLIENT, "k" * 40)]

    targets = rng.sample(sorted(set().union(*PERMITTED.values()), key=str), 4)

    def inject(peer, envelope):
        nonlocal accepted
        tree = msgspec.msgpack.decode(wire.encode(envelope))
        tree[2] = spoil(tree[2], rng)
        data = bytearray(msgspec.msgpack.encode(tree))
        if rng.random() < 0.2:
            data[rng.randrange(len(data))] = rng.randrange(256)
        role = next(role for role, kinds in PERMITTED.items() if type(envelope.message) in kinds)
        try:
            spoiled = wire.decode(data, rng.choice([role, role, *Role]))
        except wire.Unacceptable as refusal:
            assert wire.encode(refusal.answer)
        else:
            accepted += 1
            grid.cores[peer].receive(b"stranger", spoiled, grid.simulator.now)
            grid.simulator.flush(peer)

    def overhear(_, peer, envelope):
        if peer in SERVICES:
            envelope = envelope if rng.random() < 0.9 else wire.Envelope(1, rng.choice(asides))
            # They overtake the real one. Spoiling every kind at once would stop the runs too soon.
            for _ in range(10 if type(envelope.message) in targets else rng.random() < 0.05):
                grid.simulator.after(0, lambda: inject(peer, envelope))

    def submit(name, job):
        try:
            yield from grid.submitter.submit(name, name, job)
            yield from grid.submitter.follow(name, Witness(), lambda _: None)
        except Exception:
            # A key's holder can spoil its own run.
            return

    grid.simulator.eavesdrop = overhear
    grid.begin(submit("a", check(relays(4, False), 20, workers=2, needs=Needs(unit_bytes=9)).job(2, 2)))
    grid.begin(submit("b", TaskRequest(Tasks(9, None, [], [], {}), Needs(), None).standing_job()))
    grid.run_for(4)
    return accepted


def test_no_spoiled_message_brings_a_service_down():
    accepted = []

    @given(st.integers(0, 2**32))
    def try_seed(seed):
        accepted.append(fuzz(seed))

    try_seed()
    assert sum(accepted) > 20 * len(accepted)


@given(st.binary(max_size=40), st.sampled_from([b"", b"\x93\x02\x01", b"\x93\x02\x01\x92\xa5Watch"]))
def test_any_bytes_are_a_message_or_get_a_refusal(noise, head):
    try:
        assert wire.decode(head + noise, Role.SUBMITTER).number >= 0
    except wire.Unacceptable as refusal:
        assert refusal.answer.number <= 0


def test_deep_nesting_is_refused():
    with pytest.raises(wire.Unacceptable, match="malformed"):
        wire.decode(b"\x93\x02\x01" + b"\x91" * 1_000_000)


@given(st.text("[]=:;#\"'\\ \n\r\tu.,aB1", max_size=40), st.sampled_from([".ini", ".properties"]))
def test_any_text_is_settings_or_gets_an_error(tmp_path, text, suffix):
    path = (tmp_path / "own").with_suffix(suffix)
    path.write_text(("[a]\nB=" if suffix == ".ini" else "a.B=") + text)
    try:
        assert Ini(path).values("a", {"B": list[str]}).keys() <= {"B"}
    except ConfigError as error:
        assert path.name in str(error)


@given(st.data())
def test_a_spoiled_token_is_refused(data):
    token = keys.token(Role.CLIENT, "0" * 40, "1" * 40, "host", 1)
    at = data.draw(st.integers(0, len(token) - 2))
    letter = data.draw(st.characters().filter(lambda each: each.lower() != token[at]))
    with pytest.raises(GridError, match="not a whole token"):
        keys.join(token[:at] + letter + token[at + 1 :])
