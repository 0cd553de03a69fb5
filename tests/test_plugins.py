"""Python plugins, and the Serializer."""

import heapq
import itertools
import math
import random
import re
import threading
from typing import NamedTuple

import numpy as np
import pytest
import ring
from hypothesis import given
from hypothesis import strategies as st
from models import answer, rows, single
from processes import ROOT, call
from simulated import Grid

import aurora
from aurora import Deserializer, ModelError, Serializer
from aurora.grid.request import check
from aurora.host.simulator import Weather
from aurora.kernel.engine import Engine
from aurora.kernel.partition import blocks
from aurora.protocol.runs import NEVER

RUN = {"until": 120.0, "seed": 3, "sample_every": 10.0, "trace": [1]}


class Got(NamedTuple):
    sender: int
    data: bytes


class Born(NamedTuple):
    luck: float


class Shop(aurora.PDESPlugin):
    """Whole times make ties, and each message can move its own next event."""

    gap: float = 1.0
    due: list = []

    def __init__(self):
        self.tools = {"client": self.client, "rng": self.client.rng, "me": self}
        self.log = []

    def app_initialize(self):
        client = self.client
        self.luck = client.rng.random() + client.now
        client.record(Born(self.luck))
        client.record(Got(-1, b""))
        client.tally("starts", 1)
        client.level("open", 1)
        client.inc_event_counter(2)
        client.send_message((client.unit + 1) % client.units, client.now + self.gap, b"")

    def app_run(self):
        client, rng = self.tools["client"], self.tools["rng"]
        assert self.tools["me"] is self and client is self.client
        while client.can_run():
            if client.get_next_message_timestamp() is not None:
                client.record(Got(*client.get_next_message()[1:]))
                heapq.heappush(self.due, client.now + rng.integers(6))
                self.log.append("message")
            elif self.due and self.due[0] < client.window_end:
                client.set_sim_time(heapq.heappop(self.due))
                data = bytearray(range(rng.integers(40)))
                client.send_message(rng.integers(client.units), client.now + self.gap, data)
            client.inc_event_counter()
            client.set_next_event_time(self.due[0] if self.due else None)

    def app_uninitialize(self):
        self.client.record(Born(self.luck))


class PackedShop(Shop):
    def app_pack_state(self):
        return (Serializer() << self.due).export()

    def app_unpack_state(self, data):
        (self.due,) = Deserializer(data)


def on_a_shaky_grid(model, **arguments):
    grid, leases = Grid(3, weather=Weather(0.05)), []
    grid.simulator.eavesdrop = lambda _, __, sent: leases.append(getattr(sent.message, "lease", None))
    task = grid.submit(model, workers=3, units=5, **arguments)
    grid.run_to(arguments["until"] / 2)
    grid.lose_client("client0")
    result = grid.wait(task)
    assert result.stats["leases_lost"] == 1
    assert any(getattr(lease, "work", None) and lease.work.states for lease in leases), "no unit was restored"
    return result


def totals(model, stops, **arguments):
    """Events, messages and state bytes, when the run moves to a new engine at each stop."""
    program, parts = check(model, **arguments).program, blocks(model.size, 2)
    sums, states, reached = np.zeros(3, int), [], None
    for stop in [*stops, None]:
        engine = Engine(program, parts, [0, 0], 0, reached)
        for unit, state in states:
            engine.restore(unit, state)
        assert states or engine.start(10**6)
        assert engine.advance(NEVER if stop is None else (stop, 0), 10**9)
        states, reached = list(engine.snapshot()), engine.reached
        assert engine.state_bytes == 0
        if stop is None:
            engine.finish(arguments["until"], 10**6)
        assert engine.failure is None
        sums += engine.events, engine.messages, engine.state_bytes
        engine.close()
    return tuple(sums.tolist())


@pytest.mark.parametrize("gap", [1.0, 0.0])
@pytest.mark.parametrize("cls", [Shop, PackedShop])
def test_one_answer_through_cuts_and_a_lost_client(cls, gap):
    model = single(cls, 7, gap, gap=gap)
    expected = answer(aurora.run(model, workers=0, start=-3.0, **RUN))
    assert expected[0] > 300
    assert answer(on_a_shaky_grid(model, start=-3.0, **RUN)) == expected


@pytest.mark.parametrize("cls", [Shop, PackedShop])
def test_totals_do_not_depend_on_moves(cls):
    model = single(cls, 5)
    assert totals(model, [0.0, 7.0, 30.5], until=60.0) == totals(model, [], until=60.0)


@pytest.mark.parametrize(("units", "until"), [(1, 4.0), (5, 10.0), (8, 2.5)])
def test_the_rings_totals(units, until):
    steps = math.ceil(until) - 1
    expected = (units * steps, units * (steps + 1), 19 * units)
    assert totals(single(ring.Ring, units), [2.0], until=until) == expected


def test_messages_count_the_sends_of_lps():
    class Clock(aurora.LP):
        def on_start(self):
            self.send(self.id, 1.0)

        def on_tick(self):
            self.on_start()

    assert totals(single(Clock, 3), [4.0], until=10.0) == (27, 30, 0)


class Reader(PackedShop):
    def app_initialize(self):
        super().app_initialize()
        self.luck += float(self.client.input_files["luck.txt"].read_text())


def test_input_files_reach_real_workers(tmp_path):
    model, file = single(Reader, 6), tmp_path / "luck.txt"
    file.write_text("100")
    model.attach(file)
    with pytest.raises(ModelError, match=r"two input files are named luck\.txt"):
        model.attach(file)
    file.unlink()
    with pytest.raises(ModelError, match="cannot read"):
        model.attach(file)
    result = aurora.run(model, workers=2, **RUN)
    assert rows(result, "Born")[-1][2] > 100
    assert answer(result) == answer(aurora.run(model, workers=0, **RUN))
    identity, model.files["luck.txt"] = check(model).program.identity(), b"101"
    assert check(model).program.identity() != identity


class Scripted(aurora.PDESPlugin):
    sends: list
    alarms: list

    def app_initialize(self):
        for to, time, data in self.sends:
            self.client.send_message(to, time, data)
        self.client.set_next_event_time(min(self.alarms, default=math.inf))

    def app_run(self):
        client = self.client
        if client.get_next_message_timestamp() is None:
            client.record(Got(-1, b""))
            self.alarms.remove(client.now)
            client.set_next_event_time(min(self.alarms, default=None))
        else:
            client.record(Got(*client.get_next_message()[1:]))


times = st.integers(1, 4).map(float)
scripts = st.tuples(st.lists(st.tuples(st.integers(0, 2), times, st.binary(max_size=20))), st.lists(times))


@given(st.lists(scripts, min_size=3, max_size=3))
def test_windows_come_by_time_then_sender_then_own_events(units):
    expected = []
    for unit, (sends, alarms) in enumerate(units):
        expected += [(time, to, 0, unit, n, unit, data) for n, (to, time, data) in enumerate(sends)]
        expected += [(time, unit, 1, 0, 0, -1, b"") for time in alarms]
    sends, alarms = map(aurora.each, zip(*units, strict=True))
    result = aurora.run(single(Scripted, 3, sends=sends, alarms=alarms), workers=0)
    assert (rows(result, "Got") if expected else []) == [(*e[:2], *e[-2:]) for e in sorted(expected)]
    assert result.events == 0


def plugin(**hooks):
    def app_initialize(self):
        self.client.send_message(self.client.unit, 2.0, b"hello")

    def app_run(self):
        if self.client.get_next_message_timestamp() is not None:
            self.client.get_next_message()

    return type("Trial", (aurora.PDESPlugin,), {"app_initialize": app_initialize, "app_run": app_run} | hooks)


def test_app_run_is_called_again_while_it_makes_progress():
    calls = itertools.count()

    def app_run(self):
        self.client.inc_event_counter()
        if next(calls) == 4:
            assert self.client.get_next_message() == (2.0, 0, b"hello")
        self.client.end_run()
        assert not self.client.can_run()

    assert aurora.run(single(plugin(app_run=app_run)), workers=0).events == 5


def unpack(self, data):
    raise KeyError("unpacking")


@pytest.mark.parametrize(
    ("hooks", "message"),
    [
        ({"app_run": lambda self: None}, "without taking the message from unit 0"),
        ({"app_run": lambda self: self.client.inc_event_counter()}, "without taking the message"),
        ({"app_run": lambda self: self.client.get_next_message()}, "no message to take"),
        ({"app_run": lambda self: self.client.set_sim_time(5.0)}, "set_next_event_time"),
        ({"app_run": lambda self: self.client.set_next_event_time(-1.0)}, "not before now"),
        ({"app_run": lambda self: self.client.set_next_event_time(math.nan)}, "not before now"),
        ({"app_run": lambda self: self.client.set_sim_time(None)}, "TypeError"),
        ({"app_run": lambda self: self.client.inc_event_counter(-1)}, "0 or more"),
        ({"app_run": lambda self: self.client.send_message(1, 0.5, b"")}, "lookahead is 1.0"),
        ({"app_run": lambda self: self.client.send_message(2, 5.0, b"")}, "only 2"),
        ({"app_run": lambda self: self.client.send_message(1, 5.0, "text")}, "bytes-like"),
        ({"app_run": lambda self: self.client.send_message(1)}, "missing 2 required"),
        ({"__init__": lambda self: 1 / 0}, "ZeroDivisionError"),
        ({"app_initialize": lambda self: 1 / 0}, "ZeroDivisionError"),
        ({"app_uninitialize": lambda self: self.client.send_message(0, 9.0, b"")}, "the run is over"),
        ({"app_pack_state": lambda self: 1 / 0, "app_unpack_state": unpack}, "ZeroDivisionError"),
        ({"app_pack_state": lambda self: self.client.now, "app_unpack_state": unpack}, "acts only inside"),
    ],
)
def test_mistakes_name_the_modellers_line(hooks, message):
    with pytest.raises(ModelError, match=message) as caught:
        aurora.run(single(plugin(**hooks), 2), until=5.0, workers=0)
    assert (caught.value.lp, caught.value.lp_class, caught.value.file) == (0, "Trial", __file__)
    assert "lambda self" in str(caught.value)


@pytest.mark.parametrize(
    ("hooks", "message"),
    [
        ({"app_run": aurora.PDESPlugin.app_run}, "must define app_run"),
        ({"app_unpack_state": unpack}, "both app_pack_state and app_unpack_state"),
        ({"client": None}, "reserves"),
        ({"__slots__": ("x",)}, "__slots__"),
        ({"app_run": lambda self: (yield)}, "yields"),
        ({"app_pack_state": lambda self: "text", "app_unpack_state": unpack}, "must return bytes"),
        ({"__init__": lambda self: setattr(self, "lock", threading.Lock())}, "lock cannot be checkpointed"),
    ],
)
def test_unfit_classes_are_refused(hooks, message):
    with pytest.raises(ModelError, match=message):
        aurora.run(single(plugin(**hooks)), workers=0)


def test_a_failure_to_unpack_is_a_model_error():
    class Forgetful(PackedShop):
        app_unpack_state = unpack

    with pytest.raises(ModelError, match="KeyError: 'unpacking'"):
        on_a_shaky_grid(single(Forgetful, 7), **RUN)


@pytest.mark.parametrize(("payload", "message"), [("text", "only from other plugins"), (None, "no handler")])
def test_lps_and_plugins_cannot_send_to_each_other(payload, message):
    class Caller(aurora.LP):
        def on_start(self):
            self.send(0, 3.0, payload)

    model = single(plugin())
    model.add(Caller)
    with pytest.raises(ModelError, match=message):
        aurora.run(model, workers=0)
    model = single(ring.Ring)
    model.add(Caller)
    with pytest.raises(ModelError, match="not a plugin"):
        aurora.run(model, workers=0)


def test_the_manuals_code_runs(tmp_path):
    code = re.findall(r"```python\n(.*?)```", (ROOT / "docs/plugins.md").read_text("utf-8"), re.DOTALL)
    (tmp_path / "script.py").write_text("\n".join(code))
    assert call("python", "script.py", cwd=tmp_path).startswith("99\n")


atoms = st.one_of(
    st.none(), st.booleans(), st.integers(), st.integers(-(2**200), 2**200), st.floats(allow_nan=False),
    st.text(st.characters()), st.binary(), st.complex_numbers(allow_nan=False),
)  # fmt: skip
keys = st.recursive(atoms, lambda inner: st.lists(inner).map(tuple) | st.frozensets(inner), max_leaves=4)
values = st.recursive(
    keys | st.sets(keys) | st.binary().map(bytearray),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(keys, inner),
    max_leaves=8,
)


def typed(value):
    if isinstance(value, dict):
        return dict, typed(list(value.items()))
    if isinstance(value, set | frozenset):
        return type(value), sorted(repr(typed(item)) for item in value)
    return type(value), list(map(typed, value)) if isinstance(value, list | tuple) else repr(value)


@given(st.lists(values, max_size=3))
def test_values_come_back_as_they_went_in(items):
    serializer = Serializer()
    for item in items:
        serializer <<= item
    assert typed(list(Deserializer(serializer.export()))) == typed(items)


@pytest.mark.parametrize(
    "value",
    [
        *(np.float32(1.5), np.float64(2), np.int8(-3), np.True_, np.str_("é"), np.datetime64("2020-01-02")),
        *(np.arange(6.0).reshape(2, 3).T, np.zeros((0, 2), ">i2"), np.array(4), np.ones(2, "i4, (2,)f8")),
        *(random.Random(1).getstate(), math.nan, "\ud800", [2**64, (-(2**63) - 1,)]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_special_values_come_back(value):
    back = Deserializer(memoryview((Serializer() << value).export())).read()
    assert typed(back) == typed(value)
    assert not isinstance(back, np.ndarray) or back.flags.writeable


def test_a_deep_value_comes_back():
    value = ()
    for _ in range(220):
        value = (value,)
    assert Deserializer((Serializer() << value).export()).read() == value


def test_a_large_value_comes_back():
    data = bytes(101 << 20)
    assert Deserializer((Serializer() << data).export()).read() == data


def test_what_cannot_come_back_is_refused():
    for value in (Got(0, b""), [aurora.Fifo()], np.array([None]), memoryview(b""), object()):
        with pytest.raises(TypeError, match="cannot give back"):
            Serializer() << value
    loop = []
    loop.append(loop)
    with pytest.raises(ValueError, match="holds itself"):
        Serializer() << loop
    for data in (b"\xc1", b"\x01", (Serializer() << 1 << [1, 2]).export()[:-1]):
        with pytest.raises(ValueError, match="cut short"):
            Deserializer(data)
    reader = Deserializer((Serializer() << None).export())
    assert reader.read() is None
    with pytest.raises(EOFError, match="no more values"):
        reader.read()
