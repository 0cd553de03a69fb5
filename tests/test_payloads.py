"""Whether the core copies a plain payload or pickle does, it arrives as it was sent."""

import collections
import contextlib
import dataclasses
import enum
import gc
import struct
import subprocess
import sys
from typing import Any, NamedTuple

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from models import answer, single

import aurora
from aurora.grid.request import check
from aurora.grid.ways import Alone
from aurora.kernel import parcels
from aurora.kernel.layout import EVENT_SIZE, Form
from aurora.model.values import Constants


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


class Pair(NamedTuple):
    left: Any
    right: Any


@dataclasses.dataclass
class Box:
    first: Any
    second: Any = None


@dataclasses.dataclass(frozen=True)
class Sealed:
    content: Any


@dataclasses.dataclass(slots=True)
class Slotted:
    content: Any


class Forgetful:
    def __init__(self):
        self.kept, self.cache = 1, 2

    def __getstate__(self):
        return {"kept": self.kept}


class Depot:
    pass


DEPOT = Depot()
CLASSES = (Colour, Access, Pair, Box, Sealed, Slotted, Forgetful, DEPOT)


def echo(*payloads):
    """What arrives, when each payload is sent once."""
    # Objects that the class could reach would count as global ones.
    arrived, hidden = [], iter(payloads)

    class Echo(aurora.LP):
        def on_start(self):
            assert CLASSES
            for payload in hidden:
                self.send(self.id, 1.0, payload)

        def on_any(self, payload):
            arrived.append(payload)

    aurora.run(single(Echo), workers=0)
    return arrived


TEXT = st.text(st.characters(), max_size=20) | st.sampled_from(["\ud800", "a\0b", "é" * 1100, "x" * 2031])
ATOMS = st.none() | st.booleans() | st.integers() | st.floats() | TEXT | st.sampled_from([*Colour, Access(3)])
VALUES = st.recursive(
    ATOMS,
    lambda part: st.one_of(
        st.lists(part, max_size=4).map(tuple),
        st.lists(part, max_size=2),
        st.dictionaries(TEXT | st.integers() | st.sampled_from(Colour), part, max_size=4),
        *(st.builds(cls, part, part) for cls in (Pair, Box)),
        *(st.builds(cls, part) for cls in (Sealed, Slotted)),
    ),
    max_leaves=8,
)


@given(st.lists(VALUES, max_size=8))
def test_any_payload_arrives_with_its_types_and_values(payloads):
    assert ascii(echo(*payloads)) == ascii(payloads)


def test_small_payloads_are_not_pickled(monkeypatch):
    monkeypatch.setattr(Constants, "loads", None)
    payloads = [
        "",
        "text",
        ("go", 1.5),
        Pair("a", Colour.RED),
        Box(1, Pair(None, "é")),
        Sealed(True),
        {"n": 1},
    ]
    assert echo(*payloads) == payloads


def test_what_pickle_keeps_is_kept():
    part, loop, ordered = [1], Box(0), collections.OrderedDict(a=1)
    loop.second = loop
    shared, looped, forgetful, depot, held, same = echo(
        Box(part, part), loop, Forgetful(), DEPOT, Box(DEPOT), ordered
    )
    assert shared.first is shared.second is not part
    assert looped.second is looped is not loop
    assert vars(forgetful) == {"kept": 1}
    assert depot is DEPOT is held.first
    assert type(same) is collections.OrderedDict


def test_copying_leaks_no_references():
    def counts():
        gc.collect()
        return [sys.getrefcount(each) for each in (Box, Pair, Colour.RED)], sys.getallocatedblocks()

    payloads = [Box("text", Pair(Colour.RED, 1e9)), {"key": 10**9}, Box("text", [])] * 2000
    echo(*payloads)
    references, blocks = counts()
    echo(*payloads)
    assert counts()[0] == pytest.approx(references, abs=50) and counts()[1] < blocks + 1000


class Courier(aurora.LP):
    def on_start(self):
        self.send(self.id, 1.0, Box("parcel", Colour.RED))

    def on_box(self, box: Box):
        self.tally(box.first[:6], len(box.first) + box.second.value)
        name = self.rng.choice(["parcel", "letter"]) + "s" * self.rng.choice([0, 9, 3000])
        self.send(
            self.rng.integers(8), 1.0 + self.rng.exponential(), Box(name, self.rng.choice(list(Colour)))
        )


@pytest.mark.parametrize("sync", ["conservative", "optimistic"])
def test_they_cross_between_workers_and_are_traced(sync):
    model = single(Courier, 8)
    spread, alone = (aurora.run(model, 60, workers=n, sync=sync, trace=[0]) for n in (2, 0))
    assert answer(spread) == answer(alone)
    assert alone.tables["trace"]["payload"][0].as_py() == "Box(first='parcel', second=<Colour.RED: 1>)"


SCRIPT = """
import contextlib
import dataclasses, enum, aurora

class Access(enum.Flag):
    NONE, READ, WRITE, BOTH = range(4)

class Colour(enum.Enum):
    RED, CRIMSON, GREEN, BLUE = 1, 1, 2, 3

@dataclasses.dataclass
class Note:
    access: Access
    colour: Colour

class Echo(aurora.LP):
    def on_note(self, note: Note):
        self.tally(f"{note.access.value} {note.colour.name}", 1)
        self.send(1 - self.id, 1.0, note)

    def on_start(self):
        self.send(self.id, 1.0, Note(Access(2 * self.id + 1), Colour.GREEN))

# It moves to workers with notes in flight.
running = __import__("aurora.grid.running").grid.running
running.WORKER_START_SECONDS, running.Outgrowing.leases = 0.0, lambda *_: 2
model = aurora.Model(1.0)
model.add(Echo, 2)
result = aurora.run(model, 200)
print(result.stats["clients_used"] > 0, *result.summary, sep=", ")
"""


def test_a_scripts_enums_lose_their_aliases_on_the_way_to_workers_and_still_arrive():
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], text=True) == "True, 1 GREEN, 3 GREEN\n"


class Loud(Pair):
    __slots__ = ()

    def __new__(cls, left, right):
        return super().__new__(cls, left + "!", right)


class Odd(type):
    def __eq__(cls, other):
        return cls is other


def test_classes_with_ways_of_their_own_are_left_to_pickle():
    unhashable = Odd("Unhashable", (), {})

    class Crier(aurora.LP):
        def on_start(self):
            self.send(self.id, 1.0, Loud("a", unhashable.__name__))

        def on_cry(self, cry):
            self.tally(cry.left, 1)

    assert list(aurora.run(single(Crier), workers=0).summary) == ["a!!"]


def test_checkpoints_hold_wrapped_payloads_as_release_0_3_wrote_them():
    class Sender(aurora.LP):
        def on_start(self):
            self.send(self.id, 1.0, {"é": (1.5, -2, True, None)})

    with contextlib.closing(Alone(check(single(Sender, 1)).program)) as engine:
        engine.repeat(engine.start)
        ((_, state),) = engine.snapshot()
    words = struct.iter_unpack("q", msgspec.msgpack.decode(state, type=parcels.Unit).events.data[EVENT_SIZE:])
    assert [word for (word,) in words] == [
        *(0x108, 0, 0x205, 0xA9C3, 0x406, 1, 4, 0x3FF8 << 48),
        *(3, -2, 2, 1, 1, 0),
    ]
    assert (Form.MEMBER, Form.OBJECT) == (7, 9)
