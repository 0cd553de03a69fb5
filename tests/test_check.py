import re

import pytest
from processes import ROOT, call

from aurora.cli.checking import advice
from aurora.grid.survey import Forecast

# A token goes round a ring, reaching LP n % 4 at time n. At time 6, LP 2 adds `{odd}` to what it passes on.
MODEL = """
import random, time
from typing import NamedTuple
import numpy as np
import aurora

SEEN = []

class Seen(NamedTuple):
    value: float

{decorator}
class Node(aurora.LP):
    def on_start(self) -> None:
        if self.id == 0:
            self.send(0, 0.0, 0.0)

    def on_token(self, value: float) -> None:
        {always}
        if self.now == 6:
            {then}
        self.send((self.id + 1) % 4, 1.0, value)
        if self.now == 9:
            self.record(Seen(value))

model = aurora.Model(1.0)
model.add(Node, 4)
aurora.run(model, until=12)
"""


def check(folder, then, always="", decorator="", fails=True):
    (folder / "model.py").write_text(MODEL.format(then=then, always=always, decorator=decorator))
    return call("aurora", "check", cwd=folder, fails=fails)


def differing(output):
    return re.findall(r"  (\S.*?) +DIFFERS", output)


def test_a_sound_model_agrees_and_is_given_a_forecast(tmp_path):
    output = call("aurora", "check", ROOT / "simpkgs" / "PCS.ini", "--seed", 5, cwd=tmp_path)
    assert output.count(" same\n") == 6
    assert "20,000 events" in output or "20,001 events" in output
    assert "All ways agree" in output
    assert "microseconds an event" in output


def test_chance_is_laid_to_the_handler_that_drew_and_not_to_the_one_that_recorded(tmp_path):
    output = check(tmp_path, "value += random.random() + np.random.rand() + time.time() + self.rng.random()")
    assert "on_token(0.0) of LP 2 at time 6.0 sent" in output
    assert re.findall("Likely cause: (.*?),", output) == ["unseeded randomness"]
    assert re.findall(r"Suspect: (\S+) at model.py:21", output) == [
        "random.random",
        "np.random.rand",
        "time.time",
    ]


def test_the_order_of_a_set_is_found(tmp_path):
    output = check(tmp_path, "self.record(Seen(float(''.join(set('123456')))))")
    assert differing(output) == ["with a second hash seed", "with a third hash seed"]
    assert "of LP 2 at time 6.0 recorded" in output
    assert re.findall("Likely cause: (.*?),", output) == ["the order of a set"]
    assert "Suspect: set at model.py:21" in output


def test_state_in_a_global_or_a_class_is_found(tmp_path):
    output = check(tmp_path, "value += len(SEEN)", always="SEEN.append(1); Node.last = self.now")
    assert differing(output) == ["with forced rollbacks", "on two workers"]
    assert "of LP 2 at time 6.0 sent" in output
    assert re.findall("Likely cause: (.*?),", output) == ["state outside the LP"]
    assert "the global model.SEEN, which the run changed" in output
    assert "the class attribute Node.last, which the run changed" in output


def test_a_difference_of_compiled_code_is_found_even_in_a_statistic(tmp_path):
    output = check(tmp_path, "self.tally('sum', np.full(1000, 0.1).sum())", decorator="@aurora.compiled")
    assert differing(output) == ["as plain Python"]
    assert "not the statistic 'sum'" in output
    assert "a known difference of compiled code" in output


def test_an_error_in_every_way_is_shown_as_it_is(tmp_path):
    output = check(tmp_path, "1 / 0")
    assert not differing(output)
    assert "Error: Node (LP 2) failed at time 6.0: ZeroDivisionError" in output


def test_tasks_are_refused(tmp_path):
    assert "is task-parallel" in call("aurora", "check", "Pi.ini", cwd=tmp_path, fails=True)


@pytest.mark.parametrize(
    ("forecast", "words", "replicate"),
    [
        (None, "too short", True),
        (Forecast(1e-7, 1, 1.0), "one worker is best", True),
        (Forecast(1e-6, 2, 1.25), "2 workers are best", True),
        (Forecast(1e-3, 12, 8.0), "12 workers are best, about 8.0 times", False),
    ],
)
def test_replications_are_advised_when_workers_gain_little(forecast, words, replicate):
    assert words in advice(forecast)
    assert ("Replications" in advice(forecast)) == replicate
