import chemistry
import numpy as np
import pcs
import pytest
from models import answer
from processes import ROOT

import aurora
from aurora.cli import packages
from aurora.grid import request
from aurora.kernel.partition import blocks

REPLICAS, SUBVOLUMES = 1000, 4
TIMES = np.arange(1, 51)


def birth_death(first, birth, death):
    growth = np.exp((birth - death) * TIMES)
    return first * growth, first * (birth + death) / (birth - death) * growth * (growth - 1)


def immigration_death(batch, death):
    """Batches come at rate 1, and the survivors of each are binomial."""
    once, twice = ((1 - np.exp(-k * death * TIMES)) / (k * death) for k in (1, 2))
    return batch * once, batch * once + batch * (batch - 1) * twice


# For one subvolume of four: the first amount and the reactions. For their total: the mean and the variance.
CASES = {
    "birth-death": (25, ["X -> 2 X @ 0.1", "X -> @ 0.11"], birth_death(100, 0.1, 0.11)),
    "immigration-death": (0, ["-> X @ 0.25", "X -> @ 0.1"], immigration_death(1, 0.1)),
    "batch immigration-death": (0, ["-> 5 X @ 0.25", "X -> @ 0.2"], immigration_death(5, 0.2)),
}


def totals(case, monkeypatch):
    """For each of TIMES, each replica's molecules."""
    first, reactions, _ = CASES[case]
    # METIS would keep each replica whole. Runs of ids put its subvolumes in four units, on both workers.
    monkeypatch.setattr(request, "partition", lambda program, units: blocks(program.size, units))
    model = chemistry.build(2, 2, ["X"], [first], [0.1], reactions, replicas=REPLICAS)
    result = aurora.run(model, 50.5, seed=1, workers=2, units=SUBVOLUMES, sync="optimistic")
    assert result.stats["rollbacks"] > 0
    return result.tables["Census"]["molecules"].to_numpy().reshape(-1, SUBVOLUMES, REPLICAS).sum(axis=1)[1:]


@pytest.mark.parametrize("case", CASES)
def test_linear_chemistry_matches_its_closed_form(case, monkeypatch):
    found, (mean, variance) = totals(case, monkeypatch), CASES[case][2]
    z = REPLICAS**0.5 * (found.mean(axis=1) - mean) / variance**0.5
    y = (REPLICAS / 2) ** 0.5 * (found.var(axis=1, ddof=1) / variance - 1)
    assert (abs(z) > 3).sum() <= 1
    assert (abs(y) > 5).sum() <= 1


def test_a_pair_reacts_at_the_falling_factorial_and_a_lone_molecule_never():
    model = chemistry.build(1, 1, ["X", "D"], [3, 0], [0, 0], ["2 X -> D @ 0.1"], replicas=4000)
    census = aurora.run(model, 20.5, workers=0).tables["Census"]["molecules"].to_numpy().reshape(21, -1, 2)
    assert census[1, :, 1].mean() == pytest.approx(1 - np.exp(-0.1 * 3 * 2), abs=0.025)
    assert (census[-1] == 1).all()


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"reactions": ["X -> Z @ 1"]}, "'Z' in .* is not one of X, Y"),
        ({"reactions": ["X -> Y"]}, "is not a reaction"),
        ({"molecules": [1]}, "one number for each"),
        ({"census_every": 0}, "above 0"),
    ],
)
def test_chemistry_refuses_nonsense(arguments, complaint):
    with pytest.raises(ValueError, match=complaint):
        chemistry.build(**arguments)


def test_calls_that_stay_put_are_blocked_as_erlang_b_says():
    load, blocking = 2.0 * 3.0, 1.0
    for channels in range(1, 11):
        blocking = load * blocking / (channels + load * blocking)
    summary = aurora.run(pcs.build(move_rate=0), 1000, warmup=50, workers=0).summary
    assert summary["blocked"].mean == pytest.approx(blocking, rel=0.02)
    assert summary["busy"].mean == pytest.approx(load * (1 - blocking), rel=0.003)


def test_every_call_that_moves_is_accounted_for():
    summary = aurora.run(pcs.build(8, 8), 1000, workers=0).summary
    blocked, dropped, busy = summary["blocked"], summary["dropped"], summary["busy"]
    ended = round(blocked.total) + round(dropped.total) + summary["completed"].count
    assert blocked.count == ended + busy.final
    assert (busy.max, dropped.max) == (10, 1)
    assert dropped.count == pytest.approx(0.25 * busy.total * 1000, rel=0.015)


@pytest.mark.parametrize(("name", "until"), [("Chemistry", 0.03), ("PCS", 5)])
def test_a_sample_gives_one_answer(name, until):
    model = packages.load(ROOT / "simpkgs" / f"{name}.ini").arguments["model"]
    alone = aurora.run(model, until, workers=0, compile=False)
    assert alone.events > 10_000
    assert answer(aurora.run(model, until, workers=2, sync="optimistic")) == answer(alone)
