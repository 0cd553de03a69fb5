"""Compiled code gives Python's answer, or raises. It never quietly gives another.

PYTEST_DONT_REWRITE, so that asserts in handlers can compile.
"""

import enum
import inspect
import math
import operator
import random
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from models import answer, rows, single
from processes import call

import aurora

BIG = 2**62


class Out(NamedTuple):
    value: float


class Count(NamedTuple):
    value: int


class Point(NamedTuple):
    x: float
    y: float = 2.0

    @property
    def norm(self):
        return math.hypot(self.x, self.y)

    def scaled(self, factor):
        return Point(self.x * factor, self.y * factor)


class Colour(enum.IntEnum):
    RED = 1
    BLUE = 2


@aurora.compiled
class Bench(aurora.LP):
    big: int = BIG
    one: int = 1
    zero: int = 0
    half: float = 0.5
    flag: bool = True
    counts: np.ndarray = np.zeros(3, int)
    other: np.ndarray = np.zeros(3, int)
    small: np.ndarray = np.full(2, 200, np.uint8)
    table: np.ndarray = aurora.shared(np.arange(6.0).reshape(2, 3))
    queue: aurora.Fifo[int]
    lanes: list[aurora.Fifo[Point]] = [aurora.Fifo() for _ in range(2)]


def bench(function):
    return single(aurora.compiled(type("Case", (Bench,), {"on_start": function})))


def line_of(function, mark="# here"):
    lines, first = inspect.getsourcelines(function)
    return first + next((index for index, line in enumerate(lines) if mark in line), len(lines) - 1)


def doubled(number):
    return number * 2  # here


def float_in_int_field(self):
    self.one = self.half


def int_in_bool_field(self):
    self.flag = self.one + 1


def inexact_int_in_float_field(self):
    self.half = self.big + 1


def float_in_int_array(self):
    self.counts[0] = self.half


def float_added_to_int_array(self):  # here
    self.counts += self.half


def too_large_for_narrow_array(self):
    self.small[0] = self.one + 255


def array_replaced(self):
    self.counts = self.other


def unbound_local(self):
    if self.zero:
        value = 3
    self.one = value


def int_and_float_by_turns(self):
    value = self.big + 1  # here
    if self.zero:
        value = 0.5
    self.half = value


def fifo_changed_in_its_loop(self):
    self.queue.append(1)
    for item in self.queue:  # here
        self.queue.append(item)


def raises_with_values(self):
    raise KeyError("no such lane", self.one)


def asserts(self):
    assert self.zero, "should be set"


def tuple_too_large_for_narrow_array(self):
    self.small[:] = (self.one + 299, 1)


def fills_with_too_much(self):
    self.small.fill(self.one + 299)


def pair_of_either(self):
    pair = (self.big + 1, 0)  # here
    if self.zero:
        pair = (0.5, 0)
    self.half = pair[0]


def either(lp):
    if lp.zero:
        return 0.5
    return lp.big + 1


def endless(depth):
    return 0 if depth < 0 else endless(depth + 1) + 1


def unless_zero(lp, value):
    return None if lp.zero else value


def list_too_large_for_narrow_array(self):
    self.small[:] = [1, self.one + 299]


def float_or_none_in_int_array(self):
    self.counts[0] = unless_zero(self, self.half)


FAILURES = [
    (lambda self: unless_zero(self, self.big) * 4, "overflow"),
    (lambda self: -unless_zero(self, -self.big * 2), "overflow"),
    (lambda self: math.sqrt(unless_zero(self, -self.half)), "math domain error"),
    (lambda self: {1: 2}.get(self.zero) + 1, "TypeError.*None"),
    (float_or_none_in_int_array, "given a float"),
    (list_too_large_for_narrow_array, "out of bounds for uint8"),
    (lambda self: max(self.big + 1, self.half), "too large to be exact"),
    (lambda self: max(unless_zero(self, self.big + 1), self.half), "too large to be exact"),
    (lambda self: [self.big + 1, self.half][0], "too large to be exact"),
    (lambda self: operator.mul(self.big, 4), "overflow"),
    (lambda self: operator.iadd(self.big, self.big), "overflow"),
    (lambda self: operator.neg(-self.big * 2), "overflow"),
    (lambda self: math.pow(-self.half, self.half), "math domain error"),
    (pair_of_either, "too large to be exact"),
    (tuple_too_large_for_narrow_array, "out of bounds for uint8"),
    (fills_with_too_much, "out of bounds for uint8"),
    (lambda self: self.record(Out({1: 2.0}.get(self.zero))), "was given None"),
    (lambda self: self.big + self.big, "overflow"),
    (lambda self: -self.big - self.big - 1, "overflow"),
    (lambda self: self.big * 4, "overflow"),
    (lambda self: -(-self.big * 2), "overflow"),
    (lambda self: abs(-self.big * 2), "overflow"),
    (lambda self: -self.big * 2 // -self.one, "overflow"),
    (lambda self: divmod(-self.big * 2, -self.one), "overflow"),
    (lambda self: self.one << 64, "overflow"),
    (lambda self: self.big << 1, "overflow"),
    (lambda self: self.one >> -self.one, "negative shift"),
    (lambda self: (self.one + 1) ** 63, "overflow"),
    (lambda self: pow(self.big, 2), "overflow"),
    (lambda self: 10**-self.one, "negative power"),
    (lambda self: sum((self.big, self.big)), "overflow"),
    (lambda self: self.small[0] - (self.small[1] + self.small[1]), "overflow"),
    (lambda self: np.int8(self.one + 200), "overflow"),
    (lambda self: int(self.half * 1e30), "overflow"),
    (lambda self: round(self.half * 1e30), "overflow"),
    (lambda self: math.floor(self.half * math.nan), "NaN"),
    (lambda self: (self.big + 1) / 3, "too large to be exact"),
    (lambda self: self.big + 1 > 2.0**62, "too large to be exact"),
    (lambda self: self.one / self.zero, "ZeroDivisionError"),
    (lambda self: self.half % self.zero, "ZeroDivisionError"),
    (lambda self: math.log(self.zero), "math domain error"),
    (lambda self: math.sqrt(-self.half), "math domain error"),
    (lambda self: math.acos(self.one + 1), "math domain error"),
    (lambda self: math.exp(self.one * 1000), "math range error"),
    (lambda self: (-self.half) ** self.half, "math domain error"),
    (lambda self: self.half**-2000, "math range error"),
    (lambda self: self.counts[3], "IndexError"),
    (lambda self: self.counts[-4 * self.one], "IndexError"),
    (lambda self: self.table[self.one, 3], "IndexError"),
    (lambda self: (1, 2)[self.one + 1], "IndexError"),
    (lambda self: self.neighbors[0], "IndexError"),
    (lambda self: self.lanes[2], "IndexError"),
    (lambda self: self.queue[0], "IndexError"),
    (lambda self: self.queue.popleft(), "empty"),
    (lambda self: self.queue.append(self.half), "holds int, but was given a float"),
    (lambda self: self.record(Count(self.half)), "Count.value holds int"),
    (lambda self: self.send(self.half, 1.0), "receiver holds int"),
    (float_in_int_field, "Case.one holds int, but was given a float"),
    (int_in_bool_field, "Case.flag holds bool"),
    (inexact_int_in_float_field, "exactly"),
    (float_in_int_array, "given a float"),
    (too_large_for_narrow_array, "out of bounds for uint8"),
    (array_replaced, r"copy into it with self.counts\[:\]"),
    (unbound_local, "UnboundLocalError"),
    (int_and_float_by_turns, "too large to be exact"),
    (fifo_changed_in_its_loop, "mutated during iteration"),
    (raises_with_values, r"KeyError: \('no such lane', 1\)"),
    (asserts, "should be set"),
]


@pytest.mark.parametrize(("function", "words"), FAILURES, ids=lambda each: getattr(each, "__name__", each))
def test_what_would_differ_raises_at_its_line(function, words):
    with pytest.raises(aurora.ModelError, match=words) as caught:
        aurora.run(bench(function), workers=0)
    error = caught.value
    assert (error.lp, error.lp_class, error.time) == (0, "Case", 0.0)
    assert (error.file, error.line) == (__file__, line_of(function))


@pytest.mark.parametrize(
    ("handler", "helper", "words"),
    [
        (lambda self: doubled(self.big), doubled, "return number"),
        (lambda self: either(self), either, "too large to be exact"),
        (lambda self: endless(0), endless, "RecursionError"),
    ],
)
def test_a_helpers_error_has_the_helpers_line(handler, helper, words):
    with pytest.raises(aurora.ModelError, match=words) as caught:
        aurora.run(bench(handler), workers=0)
    assert caught.value.line == line_of(helper)


SETTINGS = {"rate": 2}
SINGLES = np.ones(2, np.float32)


def undeclared_field(self):
    self.missing = 1


def catches(self):  # here
    try:
        self.one = self.big * 4
    except OverflowError:
        self.one = 0


def writes_shared(self):
    self.table[0, 0] = 1.0


def uses_dict(key):
    return SETTINGS[key]  # here


REFUSALS = [
    (lambda self: self.counts.flat[5], "no bounds"),
    (lambda self: self.small + self.one, "astype"),
    (lambda self: self.neighbors + self.neighbors, "takes no operators"),
    (lambda self: self.one is Colour.RED, "=="),
    (lambda self: np.argsort(self.counts), "mergesort"),
    (lambda self: self.counts.argsort(), "mergesort"),
    (lambda self: sorted([2, 1], key=lambda n: n % 2), "key="),
    (lambda self: sum(len(lane) for lane in self.lanes), "needs brackets"),
    (undeclared_field, "has no field missing"),
    (float_added_to_int_array, "floats in an array of ints"),
    (catches, "try and with"),
    (writes_shared, "readonly"),
    (lambda self: SETTINGS["rate"], "cannot use SETTINGS, a dict"),
    (lambda self: SINGLES[0], "float32"),
    (lambda self: np.float32(self.half), "float32"),
    (lambda self: random.random(), "self.rng"),
    (lambda self: np.random.random(), "self.rng"),
    (lambda self: self.rng.beta(1, 2), "self.rng has no beta"),
    (lambda self: self.one * 0x9E3779B97F4A7C15, "does not fit"),
    (lambda self: round(self.half, 2), "round"),
    (lambda self: ~self.flag, "write `not`"),
    (lambda self: self.flag + self.flag, r"int\(\)"),
    (lambda self: self.send(0, 1.0, "text"), "this is a string"),
    (lambda self: self.send(0), "missing a required argument: 'delay'"),
    (lambda self: self.tally(str(self.one), 1), "fixed when the class compiles"),
    (lambda self: self.record((1, 2)), "NamedTuple"),
    (lambda self: open("file"), "open"),  # noqa: SIM115
    (lambda self: no_such_name, "no_such_name is not defined"),  # noqa: F821
]


@pytest.mark.parametrize(("function", "words"), REFUSALS, ids=lambda each: getattr(each, "__name__", each))
def test_what_cannot_compile_is_reported_with_its_line_and_a_hint(function, words):
    with pytest.raises(aurora.ModelError, match=words) as caught:
        aurora.run(bench(function), workers=0)
    assert (caught.value.file, caught.value.line) == (__file__, line_of(function))
    assert "Without @aurora.compiled" in str(caught.value)
    assert len(str(caught.value)) < 600


def test_a_helper_that_cannot_compile_has_the_helpers_line():
    with pytest.raises(aurora.ModelError, match="SETTINGS") as caught:
        aurora.run(bench(lambda self: uses_dict("rate")), workers=0)
    assert caught.value.line == line_of(uses_dict)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"one": None}, "starts as None"),
        ({"one": 0.5}, "Bench.one holds int"),
        ({"one": 2**63}, "Bench.one holds int"),
        ({"one": aurora.each([1, 2.5])}, "Bench.one holds int"),
        ({"one": aurora.each(np.array([1.0, 2.0]))}, "Bench.one holds int"),
        ({"half": np.ones(2)}, "aurora.each"),
        ({"counts": np.ones(3, np.uint64)}, "dtype uint64"),
        ({"counts": aurora.each([np.ones(2), np.ones(3)])}, "differs in shape"),
        ({"counts": {"a": 1}}, "is a dict"),
        ({"lanes": [aurora.Fifo()] * 2}, "same FIFO twice"),
    ],
)
def test_first_values_that_cannot_compile_are_named(fields, words):
    with pytest.raises(aurora.ModelError, match=words):
        aurora.run(single(Bench, 2, **fields), workers=0)


def test_numpys_narrow_integers_do_not_wrap_unseen_in_plain_mode():
    model = bench(lambda self: self.record(Count(self.small[0] + self.one * 100)))
    assert rows(aurora.run(model, workers=0), "Count") == [(0.0, 0, 300)]
    with pytest.raises(aurora.ModelError, match="overflow"):
        aurora.run(model, workers=0, compile=False)


class Constants:
    RATE = 3


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def note(lp, value):
    lp.record(Out(value))


@aurora.compiled
class Idioms(Bench):
    LIMIT = 4
    NAME = "named by a constant"
    position: Point = Point(3, 4)
    colour: Colour = Colour.RED
    sums: np.ndarray = np.ones(5)

    @property
    def twice(self):
        return 2 * self.one

    @staticmethod
    def clamp(value, high=1.0):
        return min(value, high)

    def observe(self, name, value):
        self.tally(name, value)

    def on_start(self):
        self.counts += 2
        self.counts[1:] = self.other[:2] + 7
        for lane in self.lanes:
            for step in range(40):
                lane.append(Point(step))
                if step % 3 == 0:
                    lane.popleft()
        self.position = self.position.scaled(2)._replace(y=1)
        self.observe(self.NAME, self.position.norm)
        note(self, self.twice + self.LIMIT + Constants.RATE + fibonacci(10) + Colour.BLUE + self.clamp(3.5))
        note(self, self.counts.sum() + self.table[1].sum() + self.table.shape[1] + np.argmax(self.counts))
        note(self, sum([point.x for point in self.lanes[-1]]) + self.lanes[0][-1].y + len(self.lanes))
        note(self, self.lanes[1].pop().x + (not self.queue) + np.zeros(4).size)
        note(self, max(math.nan, self.half) != max(self.half, math.nan))
        note(self, self.rng.choice((1.5, 2.5), p=(1, 0.5)) + self.rng.choice(self.table[0], self.counts))
        self.sums[1:] += self.sums[:-1]
        note(
            self,
            self.sums[4] + {1: 2.0}.get(self.one, 0.0) + np.argsort(np.arange(40) % 2, kind="mergesort")[3],
        )
        note(self, (1 if self.neighbors else 2) + 10 * (not self.neighbors[:1]) + 100 * (0 in self.neighbors))
        found, absent = unless_zero(self, self.one), {1: 2}.get(self.zero)
        note(self, found * 3 + (found is None) + 10 * (absent is None))
        note(self, min(self.big + 1, self.half) + operator.sub(self.one, 3))
        self.small[:] = [self.one, 255]
        if self.colour == Colour.RED:
            self.colour = Colour.BLUE
        note(self, self.colour)
        self.send(self.id, 1, (self.one, (self.flag, None)))
        self.send(to=self.id, delay=1, payload=Point(1))
        self.send(self.id, 2, self.one)

    def on_pair(self, pair: tuple[int, tuple[bool, None]]):
        note(self, pair[0] + pair[1][0])

    def on_rest(self, payload):
        if isinstance(payload, int):
            note(self, payload)
        elif isinstance(payload, (Out, Point)):
            note(self, payload.norm)


def test_ordinary_python_compiles_to_the_same_answer():
    model = single(Idioms, 3)
    model.connect(1, 0)
    fast, plain = (aurora.run(model, workers=0, compile=mode, trace=[0]) for mode in (True, False))
    assert answer(fast) == answer(plain)
    assert [row[2] for row in rows(fast, "Out")[:5]] == [67.0, 32.0, 693.0, 44.0, 1.0]


@aurora.compiled
class Calculator(aurora.LP):
    a: int = 0
    b: int = 0
    x: float = 0.0
    which: int = 0

    def on_start(self):
        a, b, x = self.a, self.b, self.x
        if self.which < 7:
            self.record(Count(self.of_ints(a, b, x)))
        else:
            self.record(Out(self.of_floats(a, b, x)))

    def of_ints(self, a, b, x):
        if self.which == 0:
            return a * b - a
        if self.which == 1:
            return a // b
        if self.which == 2:
            return a % b
        if self.which == 3:
            return a << b % 70 >> b % 67
        if self.which == 4:
            return a ** (b % 5)
        return round(x) + int(x) - math.ceil(x) if self.which == 5 else int(a < x) + 2 * int(x == b)

    def of_floats(self, a, b, x):
        if self.which == 7:
            return a / b
        return x // b + x % b if self.which == 8 else max(x, x * a) + min(x / 3, 1.0)


INTS = st.integers(-(2**63), 2**63 - 1) | st.integers(-9, 9)


@pytest.mark.parametrize("which", range(10))
@given(a=INTS, b=INTS, x=st.floats() | st.integers(-9, 9).map(lambda n: n / 2))
def test_arithmetic_agrees_with_python_or_raises(which, a, b, x):
    def outcome(compile):
        try:
            return aurora.run(
                single(Calculator, a=a, b=b, x=x, which=which), workers=0, compile=compile
            ).digest
        except aurora.ModelError as error:
            return error

    fast, plain = outcome(True), outcome(False)
    if isinstance(fast, str):
        assert fast == plain
    elif isinstance(plain, str):
        assert "OverflowError" in str(fast)
        assert max(abs(a), abs(b), abs(x)) > 9 or which == 3


class Powers(NamedTuple):
    square: float
    inverse: float
    doubling: float
    cube: float
    distance: float


def test_powers_and_distances_agree_with_python_to_the_last_bit():
    def draw(self):
        for _ in range(20_000):
            x, y = self.rng.uniform(0, 9), self.rng.normal()
            self.record(Powers(x**2, x**-1, 2**x, math.pow(x, 3), math.hypot(x, y)))
        edges = (0.0, -3.0, 4.0, 1e-300, 3e-300, 1e300, 3e300, -math.inf, math.nan)
        for x in edges:
            for y in edges:
                self.record(Out(math.hypot(x, y)))

    fast, plain = (aurora.run(bench(draw), workers=0, compile=mode).tables for mode in (True, False))
    assert [name for name in Powers._fields if fast["Powers"][name] != plain["Powers"][name]] == []
    np.testing.assert_array_equal(fast["Out"]["value"], plain["Out"]["value"])


RATE = 1.0
RATES = np.ones(2)


def rate():
    return RATE * RATES[1] * Constants.RATE


@aurora.compiled
class Reader(aurora.LP):
    def on_start(self):
        self.record(Out(rate()))


@pytest.mark.parametrize("workers", [0, 1])
def test_changing_a_global_recompiles(monkeypatch, workers):
    def value():
        return rows(aurora.run(single(Reader), workers=workers), "Out")[0][2]

    assert value() == 3.0
    monkeypatch.setitem(globals(), "RATE", 2.0)
    assert value() == 6.0
    monkeypatch.setitem(globals(), "RATES", np.full(2, 5.0))
    assert value() == 30.0
    monkeypatch.setattr(Constants, "RATE", 4)
    assert value() == 40.0


def test_print_works(capsys):
    aurora.run(bench(lambda self: print("LP", self.id, self.half, self.counts)), workers=0)
    assert capsys.readouterr().out == "LP 0 0.5 [0 0 0]\n"


def test_a_function_that_numba_has_frozen_is_not_cached_for_later_runs(tmp_path):
    script = """
import sys, numba, aurora
RATE = 1.0
rate = numba.njit(lambda: RATE)
if len(sys.argv) > 1:
    rate()
RATE = 2.0
@aurora.compiled
class Reader(aurora.LP):
    def on_start(self):
        self.tally("rate", rate())
model = aurora.Model(1.0)
model.add(Reader)
print(aurora.run(model).summary["rate"].mean)
"""
    (tmp_path / "script.py").write_text(script)
    assert [call("python", "script.py", *extra, cwd=tmp_path) for extra in (["early"], [])] == [
        "1.0\n",
        "2.0\n",
    ]


Amount = int


class Payment(NamedTuple):
    amount: "Amount"


def test_changing_an_alias_in_an_annotation_recompiles(monkeypatch):
    model = bench(lambda self: self.record(Payment(1)))
    for alias, name in ((int, "int64"), (float, "double")):
        monkeypatch.setitem(globals(), "Amount", alias)
        assert str(aurora.run(model, workers=0).tables["Payment"]["amount"].type) == name
