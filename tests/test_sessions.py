"""aurora.Session, in this process and on its own cores."""

import math
import random
import signal
from typing import NamedTuple

import hospitals
import numpy as np
import psutil
import pytest
import ring
from models import Job, answer, rows, single, town

import aurora

RUN = {"until": 40.0, "seed": 2, "warmup": 3.0, "sample_every": 2.5, "trace": [1]}
PLACES = [{}, {"workers": 2}, {"workers": 2, "sync": "optimistic"}]
everywhere = pytest.mark.parametrize("place", PLACES, ids=["here", "workers", "optimistic"])


class Heard(NamedTuple):
    word: str


class Ear(aurora.LP):
    words: list = []

    def on_word(self, word: str):
        self.words.append(word)
        self.record(Heard(word[:10]))
        self.tally("length", len(word))
        if word == "echo":
            self.send(self.id, 0.0, "echoed")
        elif word == "stop":
            self.stop()
        elif word == "fail":
            raise ValueError(word)


def words(table):
    return table["word"].to_pylist()


@everywhere
def test_a_session_without_injections_is_a_run(place, compile):
    with aurora.Session(town(), compile=compile, **RUN, **place) as session:
        session.advance_to(7.0)
        session.run_until_exclusive(22.0)
        assert answer(session.finish()) == answer(aurora.run(town(), workers=0, **RUN))


def fed(pacing, **place):
    """The same injections, each made at some time before it is due, with looks on the way."""
    rng, session = random.Random(pacing), aurora.Session(town(), **RUN, **place)
    for number in range(30):
        time = 1.0 + number // 2 * 2.5
        if pacing and rng.random() < 0.7 and session.now < time:
            session.advance_to(rng.uniform(session.now, time))
            rng.choice([session.statistics, lambda: session.records("Done"), lambda: session.inspect(3)])()
            session.run_until_exclusive(rng.choice([session.now, time]))
        session.inject(number % 14, time, Job(time, 0, 1.0) if number % 14 < 12 else {"round": number})
    return answer(session.finish())


@everywhere
@pytest.mark.parametrize("pacing", [1, 2])
def test_pacing_never_changes_a_result(place, pacing):
    assert fed(pacing, **place) == fed(0) != answer(aurora.run(town(), **RUN))


@everywhere
def test_the_clock_and_the_order_within_an_instant(place):
    with aurora.Session(single(Ear, 2), **place) as session:
        session.inject_many(1, [5.0, 5.0, 9.0], ["echo", "second", "later"])
        session.inject(1, 5.0, "urgent", priority=-1)
        session.run_until_exclusive(5.0)
        assert (session.now, session.events, words(session.records("Heard"))) == (5.0, 0, [])
        session.advance_to(5.0)
        session.inject(1, 5.0, "late", priority=-9)
        assert session.inspect(1).words == ["urgent", "echo", "second", "echoed"]
        session.advance_to(5.0)
        session.inspect(1).words.clear()
        assert (session.inspect(1).words[-1], session.statistics()["length"].count) == ("late", 5)
        session.advance_to(10.0)
        assert words(session.records("Heard", since=6)) == ["later"]
        result = session.finish()
        assert (result.events, result.end_time, session.finish()) == (6, 9.0, result)
        with pytest.raises(ValueError, match="has finished"):
            session.advance_to(11)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda s: s.inject(0, 1.5, Job(0.0, 0, 1.0)), "in the past: the session is at 2.0"),
        (lambda s: s.inject(0, math.nan, Job(0.0, 0, 1.0)), "not a finite time"),
        (lambda s: s.inject(14, 3, None), "lp must be from 0 to 13"),
        (lambda s: s.inject_many([0.5], 3), "lp must be a whole number"),
        (lambda s: s.inject_many([0, 1], 3, [Job(0.0, 0, 1.0), "x"]), r"Shop \(LP 1\): it has no handler"),
        (lambda s: s.inject_many([0, 1], [3, 4, 5]), "lists of one length"),
        (lambda s: s.inject_many([0, 1, 2], 3, Job(0.0, 0, 1.0)), "one for each event"),
        (lambda s: s.inject(0, 3, Job("x", 0, 1.0)), "it is compiled"),
        (lambda s: s.inject(12, 3, {"round": (n for n in ())}), "cannot be sent"),
        (lambda s: s.inject(12, 3, {"round": bytes(3 << 20)}), "at most 2,097,152 bytes"),
        (lambda s: s.advance_to(1.0), "in the past"),
        (lambda s: s.advance_to(41), "until is 40.0"),
        (lambda s: s.finish(1), "until must be from 2.0"),
        (lambda s: s.records("Dome"), "Done"),
    ],
)
def test_a_refused_call_changes_nothing(call, words):
    results = []
    for is_tried in (True, False):
        session = aurora.Session(town(), **RUN)
        session.advance_to(2)
        if is_tried:
            with pytest.raises((ValueError, TypeError, KeyError), match=words):
                call(session)
        session.inject(0, 3, Job(0.0, 0, 1.0))
        results.append(session.finish().digest)
    assert results[0] == results[1]


@everywhere
def test_a_stop_ends_the_session_at_its_instant(place):
    with aurora.Session(single(Ear, 2), **place) as session:
        session.inject_many([0, 1, 1], [3, 3, 4], ["stop", "with it", "never"])
        session.advance_to(10)
        assert (session.now, session.has_stopped, session.inspect(1).words) == (3, True, ["with it"])
        with pytest.raises(ValueError, match="has stopped"):
            session.inject(0, 11, "more")
        session.advance_to(12)
        assert rows(session.finish(), "Heard") == [(3, 0, "stop"), (3, 1, "with it")]


@everywhere
def test_a_models_error_is_raised_by_the_call_that_meets_it(place):
    with aurora.Session(single(Ear, 2), **place) as session:
        session.inject(1, 3, "fail")
        session.run_until_exclusive(3)
        for call in (lambda: session.advance_to(5), session.finish):
            with pytest.raises(aurora.ModelError) as raised:
                call()
            assert (raised.value.lp, raised.value.time) == (1, 3)


def test_compiled_state_looks_as_plain_state_does():
    views = []
    for place in ({"compile": False}, {}, {"workers": 1}):
        with aurora.Session(town(), **place) as session:
            session.advance_to(9.0)
            shops = [session.inspect(lp) for lp in range(12)]
            views.append([(s.weights.tolist(), s.visits.tolist(), list(s.waiting), s.timeout) for s in shops])
    assert views[0] == views[1] == views[2]
    assert any(waiting for _, _, waiting, _ in views[0])


def test_plugins_take_bytes_and_simpy_lps_can_be_inspected():
    class Mailbox(aurora.PDESPlugin):
        def app_initialize(self):
            self.mail = []

        def app_run(self):
            while self.client.get_next_message_timestamp() is not None:
                message = self.client.get_next_message()
                self.mail.append((message.sender, bytes(message.data)))

    letters = [b"", b"x" * 15, b"y" * 16, b"z" * 1001]
    for place in PLACES[:2]:
        with aurora.Session(single(Mailbox, 2), **place) as session:
            session.inject_many(1, 2.0, letters)
            session.advance_to(2)
            assert session.inspect(1).mail == [(-1, letter) for letter in letters]
        with aurora.Session(hospitals.build(hospitals=2, beds=4, load=4.0), **place) as session:
            session.advance_to(20)
            assert vars(session.inspect(0))
    with pytest.raises(ValueError, match="it takes bytes"):
        aurora.Session(single(ring.Ring, 2)).inject(0, 1, "text")


@aurora.compiled
class Till(aurora.LP):
    total: float = 0.0

    def on_sale(self, amount: float):
        self.total += amount

    def on_look(self):
        self.tally("total", self.total)


def test_more_than_the_backlog_in_bulk_and_a_killed_worker():
    def sell(disturb, **place):
        rng, session = np.random.default_rng(0), aurora.Session(single(Till, 100), **place)
        session.inject_many(rng.integers(100, size=800_000), rng.uniform(0, 10, 800_000))
        session.advance_to(3)
        session.inject_many(rng.integers(100, size=1000), rng.uniform(3, 10, 1000), rng.random(1000))
        disturb()
        return session.finish(until=9)

    result = sell(lambda: psutil.Process().children()[-1].kill(), workers=2)
    assert answer(result) == answer(sell(lambda: None))
    assert (result.end_time, result.stats["leases_lost"]) == (9, 1)


def test_results_go_to_a_folder_that_no_other_session_may_overwrite(tmp_path):
    session = aurora.Session(single(Ear), out=tmp_path / "out")
    session.inject(0, 1, "hello")
    assert session.finish().tables.path("Heard") == tmp_path / "out" / "Heard.parquet"
    with pytest.raises(FileExistsError):
        aurora.Session(single(Ear), out=tmp_path / "out")


@pytest.mark.parametrize("presses", [1, 2])
def test_ctrl_c_waits_for_the_handler_or_else_ends_the_session(presses):
    class Ticker(aurora.LP):
        def on_tick(self):
            for _ in range(presses * (self.now == 5)):
                signal.raise_signal(signal.SIGINT)
            self.send(0, 1.0)

    usual, session = signal.signal(signal.SIGINT, signal.default_int_handler), aurora.Session(single(Ticker))
    session.inject(0, 0.0)
    with pytest.raises(KeyboardInterrupt):
        session.advance_to(9999)
    signal.signal(signal.SIGINT, usual)
    if presses == 1:
        assert 5 <= session.now < 9999
        assert session.finish(10_000).events == 10_000
    else:
        with pytest.raises(ValueError, match="interrupted inside a handler"):
            session.advance_to(9999)


class Adder(aurora.LP):
    total: float = 0.0

    def on_amount(self, amount: float) -> None:
        self.total += amount

    def on_count(self, count: int) -> None:
        self.total -= count


@pytest.mark.parametrize("amounts", [np.arange(-9, 9)[::2], np.linspace(-1, 1, 9), np.ones(9, np.float32)])
def test_an_array_of_payloads_is_as_its_list(amounts):
    def outcome(payloads):
        session = aurora.Session(single(Adder, 3))
        session.inject_many(np.arange(9) % 3, 1.0, payloads)
        session.advance_to(1.0)
        return [session.inspect(lp).total for lp in range(3)], session.finish().digest

    assert outcome(amounts) == outcome(amounts.tolist())
