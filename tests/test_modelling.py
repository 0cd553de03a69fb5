"""The LP API, compiled and plain, in this process."""

import dataclasses
import enum
import json
import math
import pickle
import statistics
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest
from models import answer, rows, single, town

import aurora


class Note(NamedTuple):
    value: float


def run(model, **arguments):
    return aurora.run(model, workers=0, **arguments)


def notes(result):
    return [row[2] for row in rows(result, "Note")]


def starting_with(function, count=2, **members):
    members = {"on_start": function, "on_any": lambda self, payload: None, **members}
    return single(aurora.compiled(type("Case", (aurora.LP,), members)), count)


@aurora.compiled
class Ticker(aurora.LP):
    ticks: int = 3

    def on_start(self):
        self.send(self.id, 1.0)

    def on_tick(self):
        self.ticks -= 1
        if self.ticks:
            self.send(self.id, 1.0)

    def on_finish(self):
        self.record(Note(self.now))


def test_until_is_exclusive_and_hooks_are_not_events(compile):
    result = run(single(Ticker), until=3, compile=compile)
    assert (result.events, result.end_time, notes(result)) == (2, 3.0, [3.0])


def test_without_until_the_run_ends_with_its_last_event(compile):
    result = run(single(Ticker, 2, ticks=aurora.each([2, 5])), start=10, compile=compile)
    assert (result.events, result.end_time, notes(result)) == (7, 15.0, [15.0, 15.0])


@pytest.mark.parametrize("workers", [0, 2])
def test_an_empty_model_ends_at_its_start(workers):
    result = aurora.run(aurora.Model(1.0), start=4, workers=workers)
    assert (result.events, result.end_time, list(result.tables)) == (0, 4.0, [])


def test_cancel_says_whether_it_withdrew(compile):
    @aurora.compiled
    class Canceller(aurora.LP):
        first: int = 0
        second: int = 0

        def on_start(self):
            self.first, self.second = self.send(self.id, 1.0), self.send(self.id, 9.0)

        def on_event(self, payload):
            for handle in (0, self.first, self.second, self.second):
                self.record(Note(self.cancel(handle)))

    result = run(single(Canceller), compile=compile)
    assert (notes(result), result.events, result.end_time) == ([0, 0, 1, 0], 1, 1.0)


def test_links_give_neighbours_in_order_and_their_own_lookahead(compile):
    def greet(self):
        for neighbor in self.neighbors:
            self.record(Note(neighbor))
            self.send(neighbor, 0.25 if neighbor == 1 else 1.0)

    model = starting_with(greet, 4)
    model.connect(0, [3, 2])
    model.connect(0, 1, lookahead=0.25)
    assert notes(run(model, compile=compile)) == [3, 2, 1]


class Timed(NamedTuple):
    time: float


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda self: self.send(1, 0.5), "delay 0.5, below the lookahead of 1.0"),
        (lambda self: self.send(0, -1.0), "must be 0 or more"),
        (lambda self: self.send(0, math.nan), "delay nan"),
        (lambda self: self.send_at(1, 0.5), r"now \+ lookahead is 1.0"),
        (lambda self: self.send(2, 1.0), "only 2 LPs"),
        (lambda self: self.send(-1, 1.0), "LP -1"),
        (lambda self: self.send(0, 1.0, None, 2**31), "32 bits"),
        (lambda self: self.cancel(self.send(1, 1.0)), "not the handle of a send to itself"),
        (lambda self: self.record(Timed(1.0)), "Timed.time takes a reserved name"),
        (lambda self: self.tally("x", math.nan), "finite"),
        (lambda self: self.level("x", math.inf), "finite"),
        (lambda self: self.rng.integers(0), "nothing to draw"),
        (lambda self: self.rng.exponential(-1), "scale"),
        (lambda self: self.rng.uniform(2, 1), "low <= high"),
        (lambda self: self.rng.triangular(0, 2, 1), "left <= mode <= right"),
        (lambda self: self.rng.gamma(-1), "shape"),
        (lambda self: self.rng.poisson(-1), "mean"),
        (lambda self: self.rng.binomial(3, 1.5), "0 <= p <= 1"),
        (lambda self: self.rng.choice(3, (1.0, 1.0)), "each of its 3 items"),
        (lambda self: self.rng.choice(2, (1.0, -1.0)), "each of its 2 items"),
    ],
)
def test_a_broken_rule_names_the_lp_and_the_line(function, words, compile):
    with pytest.raises(aurora.ModelError, match=words) as caught:
        run(starting_with(function), compile=compile)
    assert (caught.value.file, caught.value.line) == (__file__, function.__code__.co_firstlineno)


def test_a_linked_model_sends_along_links_only(compile):
    model = starting_with(lambda self: self.send(2, 1.0), 3)
    model.connect([0, 1], [2, 0])
    with pytest.raises(aurora.ModelError, match=r"Case \(LP 1\).*no link"):
        run(model, compile=compile)


def test_sending_in_on_finish_is_an_error(compile):
    model = starting_with(lambda self: None, on_finish=lambda self: self.send(0, 1.0))
    with pytest.raises(aurora.ModelError, match=r"\(LP 0\) failed at time 7.0.*on_finish"):
        run(model, until=7, compile=compile)


def test_a_payload_with_no_handler_is_an_error(compile):
    model = single(Ticker)
    model.add(type("Sender", (aurora.LP,), {"on_start": lambda self: self.send(0, 1.5, Note(1.0))}))
    with pytest.raises(aurora.ModelError, match=r"Ticker \(LP 0\).*1\.5.*no handler.*Note that LP 1 sent"):
        run(model, compile=compile)


def test_an_endless_instant_is_reported_with_its_lps():
    def bounce(self, payload):
        self.send(1 - self.id, 0.0)

    cls = type("Echo", (aurora.LP,), {"on_start": lambda self: self.send(0, 1.0 + self.id), "on_any": bounce})
    with pytest.raises(aurora.ModelError, match=r"stood still.*from LP 1 through this one to LP 1"):
        run(single(aurora.compiled(cls), 2, 0.0))


@dataclasses.dataclass
class Parcel:
    items: list


class Express(Parcel):
    pass


class Got(NamedTuple):
    handler: str
    text: str


class Sorter(aurora.LP):
    def on_start(self):
        parcel = Parcel([1])
        payloads = (
            parcel,
            Express([]),
            3,
            True,
            np.float32(0.5),
            2**70,
            "x",
            (1, 2),
            ("a", 1),
            None,
            Note(1),
        )
        for payload in payloads:
            self.send(self.id, 1.0, payload)
        parcel.items.append("too late")

    def on_parcel(self, parcel: Parcel):
        self.record(Got("parcel", repr(parcel)))

    def on_number(self, number: float):
        self.record(Got("number", repr(number)))

    def on_flag(self, flag: bool | None):
        self.record(Got("flag", repr(flag)))

    def on_pair(self, pair: "tuple[int, int]"):
        self.record(Got("pair", repr(pair)))

    def on_rest(self, payload):
        self.record(Got("rest", repr(payload)))


def test_payloads_reach_the_closest_handler_as_they_were_sent():
    assert [row[2:] for row in rows(run(single(Sorter)), "Got")] == [
        ("parcel", "Parcel(items=[1])"),
        ("parcel", "Express(items=[])"),
        ("number", "3"),
        ("flag", "True"),
        ("number", "0.5"),
        ("number", str(2**70)),
        ("rest", "'x'"),
        ("pair", "(1, 2)"),
        ("rest", "('a', 1)"),
        ("flag", "None"),
        ("rest", "Note(value=1)"),
    ]


def test_first_values_are_copied_and_shared_arrays_are_not():
    class Holder(aurora.LP):
        items: list = []
        table: np.ndarray
        row: np.ndarray

        def on_start(self):
            self.items.append(self.id)
            self.row += 1
            assert self.table is table
            assert not table.flags.writeable
            self.record(Note(len(self.items) + self.row.sum()))

    table, items = aurora.shared([1, 2]), ["first"]
    model = aurora.Model(1.0)
    assert model.add(Holder, 2, items=items, table=table, row=aurora.each(np.eye(2) * [1, 2])) == range(2)
    items.append("too late")
    assert model.add(Holder, table=table, row=[0]) == range(2, 3)
    assert notes(run(model)) == notes(run(model)) == [5, 6, 2]


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ({"__annotations__": {"now": float}}, "now takes a name that aurora.LP reserves"),
        ({"level": 3}, "level takes a name"),
        ({"__init__": lambda self: None}, "on_start"),
        ({"on_a": lambda self, p: None, "on_b": lambda self, p: None}, "on_a and on_b both handle"),
        ({"on_start": lambda self, extra: None}, "must take only self"),
        ({"on_start": lambda self: (yield)}, "yields"),
    ],
)
def test_a_faulty_class_is_refused_when_it_is_added(members, words):
    with pytest.raises(aurora.ModelError, match=words):
        single(type("Faulty", (aurora.LP,), members))


@pytest.mark.parametrize(
    ("act", "words"),
    [
        (lambda: aurora.Model(-1), "0 or more"),
        (lambda: aurora.Model(math.nan), "0 or more"),
        (lambda: single(Ticker, tick=1), "did you mean ticks"),
        (lambda: single(Ticker, 2, ticks=aurora.each([1])), "1 values for 2 LPs"),
        (lambda: single(Ticker, ticks=threading.Lock()), "Ticker.ticks cannot be copied"),
        (lambda: single(int), "subclass of aurora.LP"),
        (lambda: single(Ticker).connect(0, 1), "cannot connect LP 1"),
        (lambda: single(Ticker).connect(0, 0.5), "whole numbers"),
        (lambda: single(Ticker).connect([0, 0], [0, 0, 0]), "cannot pair"),
        (lambda: aurora.run(Ticker), "needs an aurora.Model"),
        (lambda: aurora.run(single(Ticker), until=math.nan), "until"),
        (lambda: aurora.run(single(Ticker), seed=1.5), "seed must be a whole number"),
        (lambda: aurora.run(single(Ticker), workers=-1), "workers must be from 0"),
        (lambda: aurora.run(single(Ticker), workers=0, grid="localhost"), "workers must be from 1"),
        (lambda: aurora.run(single(Ticker), units=0), "units must be from 1"),
        (lambda: aurora.run(single(Ticker), sync="eager"), "sync must be"),
        (lambda: aurora.run(single(Ticker), until=1, warmup=2), "warmup"),
        (lambda: aurora.run(single(Ticker), until=1, sample_every=1e-9), "samples"),
        (lambda: aurora.run(single(Ticker), trace=[1]), "traced LP"),
        (lambda: aurora.run(single(Ticker), grid="no such:place"), "HOST:PORT"),
    ],
)
def test_bad_arguments_name_their_cause(act, words):
    with pytest.raises((aurora.ModelError, ValueError, TypeError), match=words):
        act()


@pytest.mark.parametrize("workers", [0, 1])
def test_state_that_cannot_be_checkpointed_is_refused_at_the_start(workers):
    def grab(self):
        self.fine, self.lock = 1, threading.Lock() if self.id else None

    with pytest.raises(aurora.ModelError, match=r"\(LP 1\).*attribute lock cannot be checkpointed"):
        aurora.run(starting_with(grab), compile=False, workers=workers)


def test_a_plain_handlers_misuse_gets_pythons_own_errors():
    def misuse(self):
        for act in (
            lambda: self.send(0),
            lambda: self.send(0, 1.0, delay=2.0),
            lambda: self.send(0.5, 1.0),
            lambda: self.rng.normal(mean=1),
            lambda: self.rng.random(3),
            lambda: self.tally("x", "y"),
        ):
            with pytest.raises(TypeError):
                act()
        for name in ("id", "now", "rng"):
            with pytest.raises(AttributeError):
                setattr(self, name, 1)
        with pytest.raises(ValueError, match="lookahead"):
            self.send(1 - self.id, 0.0)
        escaped.append(self)
        self.send(**{"".join(["de", "lay"]): 1, "to": np.int8(0)})

    escaped = []
    assert run(starting_with(misuse), compile=False).events == 2
    for lp in (escaped[0], Ticker()):
        with pytest.raises(RuntimeError, match="only inside its handlers"):
            lp.send(0, 1.0)


def test_the_handlers_exception_is_the_cause():
    with pytest.raises(aurora.ModelError, match="KeyError") as caught:
        run(starting_with(lambda self: {}[1]), compile=False)
    assert isinstance(caught.value.__cause__, KeyError)


@aurora.compiled
class Gauge(aurora.LP):
    def on_start(self):
        self.level("stock", 10 * self.id)
        for time in (1, 3, 4):
            self.send(self.id, time, time)

    def on_time(self, time: int):
        self.tally("seen", time + self.id)
        self.level("stock", 1000)
        self.level("stock", time)


def test_tallies_and_levels_count_from_the_warmup(compile):
    result = run(single(Gauge, 2), until=5.5, warmup=2, sample_every=2, compile=compile)
    seen = [3, 4, 4, 5]
    assert result.summary["seen"] == aurora.Tally(4, 16, 4, pytest.approx(statistics.stdev(seen)), 3, 5)
    mean = (1 + 3 + 4 * 1.5) / 3.5
    assert result.summary["stock"] == aurora.Level(2, pytest.approx(mean), pytest.approx(2 * mean), 1, 4, 8)
    assert rows(result, "levels") == [(0, 10), (2, 2), (4, 8), (5.5, 8)]


def test_a_level_is_0_until_it_is_set():
    class Late(aurora.LP):
        def on_start(self):
            self.send(self.id, 5.0)

        def on_time(self):
            self.level("x", 1)

    assert run(single(Late), until=10).summary["x"] == aurora.Level(1, 0.5, 0.5, 0, 1, 1)
    assert run(single(Late), until=10, warmup=5).summary["x"] == aurora.Level(1, 1, 1, 1, 1, 1)


def test_totals_of_levels_are_exact():
    def share(self):
        self.level("sum", (1e100, 0.1, -1e100, 5e-324)[self.id])
        self.level("nothing", 0)

    result = run(starting_with(share, 4), sample_every=1)
    assert result.tables["levels"].to_pylist() == [{"time": 0, "nothing": 0, "sum": 0.1}]


def test_many_statistics_in_one_lp():
    def spread(self):
        for index in range(3000):
            self.tally(f"bin {index % 1000}", index)

    summary = run(starting_with(spread), compile=False).summary
    assert [summary[f"bin {index}"].mean for index in range(1000)] == [1000 + index for index in range(1000)]


def test_the_trace_lists_an_lps_events_without_changing_the_run(compile):
    traced, plain = (run(single(Gauge, 2), trace=lps, compile=compile) for lps in ([1], []))
    assert rows(traced, "trace") == [(t, 1, 0, 0, 1, n, "on_time", str(t)) for n, t in enumerate((1, 3, 4))]
    assert traced.digest == plain.digest


class Colour(enum.Enum):
    RED = 1


class Rich(NamedTuple):
    name: str
    colour: Colour
    sizes: list[float]
    parent: int | None
    is_new: bool


def test_records_take_their_types_from_their_annotations():
    def write(self):
        self.record(Rich("=1+1 é", Colour.RED, np.arange(2), None if self.id else np.int8(4), np.True_))

    table = run(starting_with(write), compile=False).tables["Rich"]
    assert list(map(str, table.schema.types))[:4] == ["double", "int64", "string", "string"]
    assert table.to_pylist()[0] == {
        "time": 0.0,
        "lp": 0,
        "name": "=1+1 é",
        "colour": "RED",
        "sizes": [0.0, 1.0],
        "parent": 4,
        "is_new": True,
    }
    with pytest.raises(aurora.ModelError, match=r"Note\.value is a column of float, and cannot hold '1'"):
        run(starting_with(lambda self: self.record(Note("1"))), compile=False)


def test_a_table_with_no_rows_is_empty():
    result = run(starting_with(lambda self: self.id < 0 and self.record(Note(1.0))), compile=False)
    assert (list(result.tables), result.tables["Note"].column_names) == ([], ["time", "lp", "value"])
    with pytest.raises(KeyError, match="Other"):
        result.tables["Other"]


def test_the_digest_follows_events_and_records():
    def digest(delay, value):
        return run(
            starting_with(lambda self: (self.send(self.id, delay), self.record(Note(value)))), compile=False
        ).digest

    assert digest(1.0, 2.0) == digest(1, 2)
    assert len({digest(1.0, 2.0), digest(1.5, 2.0), digest(1.0, 2.5)}) == 3


def test_out_keeps_the_results_and_never_overwrites_another_runs(tmp_path):
    result = run(town(), until=20, out=tmp_path / "out")
    manifest = json.loads((tmp_path / "out" / "result.json").read_text())
    assert (manifest["digest"], manifest["tables"]["Done"]) == (result.digest, "Done.parquet")
    assert answer(run(town(), until=20, out=tmp_path / "out", compile=False)) == answer(result)
    for model, seed in ((town(), 1), (town(13), 0)):
        with pytest.raises(FileExistsError, match="other code, values or settings"):
            run(model, until=20, seed=seed, out=tmp_path / "out")
    assert {file.name for file in (tmp_path / "out").iterdir()} == {
        "Audit.parquet",
        "Done.parquet",
        "result.json",
    }


def test_without_out_the_tables_last_as_long_as_the_result():
    tables = run(town(), until=20).tables
    path = tables.path("Done")
    assert path.exists()
    del tables
    assert not path.parent.exists()


def test_runs_on_several_threads_do_not_meet(compile):
    def digest(seed):
        return run(town(), until=500, seed=seed, compile=compile).digest

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(digest, range(4))) == list(map(digest, range(4)))


def test_progress_is_reported():
    seen = []
    result = run(town(), until=50, progress=seen.append)
    assert (seen[-1].time, seen[-1].until, seen[-1].events) == (50, 50, result.events)


def test_a_result_can_be_pickled_with_its_tables():
    data = pickle.dumps(run(town(), until=20))
    assert answer(pickle.loads(data)) == answer(run(town(), until=20))


def test_a_withdrawn_far_event_is_not_sampled_towards(compile):
    model = starting_with(lambda self: (self.cancel(self.send(self.id, 1e9)), self.send(self.id, 2.0)))
    assert rows(run(model, sample_every=1, compile=compile), "levels") == [(0,), (1,), (2,)]


@pytest.mark.parametrize("members", [{"seen": []}, {"on_strat": lambda self: None}])
def test_a_likely_slip_is_pointed_out(members):
    with pytest.warns(UserWarning, match=r"annotate it|did you mean on_start"):
        single(type("Slip", (aurora.LP,), members))


CONFIGURATION = Parcel([1.0])


def test_out_notices_a_change_inside_a_global_object(tmp_path, monkeypatch):
    model = starting_with(lambda self: self.send(self.id, CONFIGURATION.items[0]))
    run(model, compile=False, out=tmp_path / "out")
    monkeypatch.setattr(CONFIGURATION, "items", [2.0])
    with pytest.raises(FileExistsError):
        run(model, compile=False, out=tmp_path / "out")
