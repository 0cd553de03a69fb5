"""Connection matrices."""

import math
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
import ring

import aurora
from aurora import ModelError
from aurora.grid.request import check
from aurora.model.simpkg import lay_out


def laid_out(matrix, units=3):
    return lay_out(units, matrix, 0.5, lambda model: model.add(ring.Ring, units))


def links(model):
    parts = ((each.sources, each.targets, each.lookahead) for each in model.connections)
    return sorted(link for part in parts for link in zip(*(a.tolist() for a in part), strict=True))


def coo(rows, columns, data, shape=(3, 3)):
    entries = SimpleNamespace(row=np.array(rows), col=np.array(columns), data=np.array(data), shape=shape)
    return SimpleNamespace(tocoo=lambda: entries)


@pytest.mark.parametrize(
    "matrix",
    [
        [[math.nan, 1, None], [-1, 7, 0], [2.5, math.inf, None]],
        np.array([[math.nan, 1, -1], [-1, 7, 0], [2.5, math.inf, 0]]),
        np.array([[0, 1, None], [None, 7, 0], [2.5, None, 0]]),
        {(0, 1): 1, (1, 2): 0, (2, 0): 2.5, (1, 1): 3, (0, 2): None},
        coo([0, 1, 2, 2], [1, 2, 0, 0], [1, 0, 2, 0.5]),
    ],
)
def test_every_form_gives_the_same_links(matrix):
    assert links(laid_out(matrix)) == [(0, 1, 1.0), (1, 2, 0.0), (2, 0, 2.5)]


@pytest.mark.parametrize(
    ("matrix", "lookahead"),
    [(aurora.SimPkg().create_connection_matrix(), 0.5), (2, 2.0), (0.0, 0.0), (1 - np.eye(3), 1.0)],
)
def test_a_complete_uniform_matrix_makes_no_links(matrix, lookahead):
    model = laid_out(matrix)
    assert (model.lookahead, model.connections) == (lookahead, [])


@pytest.mark.parametrize("matrix", [{}, np.full((3, 3), -1), {(1, 0): 1.0}])
def test_a_send_needs_a_link(matrix):
    with pytest.raises(ModelError, match="no link"):
        aurora.run(laid_out(matrix), until=3.0, workers=0)


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        ([[0, None, math.nan]] * 3, "from 0 to 2 is NaN"),
        ({(0, 1): math.nan}, "from 0 to 1 is NaN"),
        ([[1, 1, 1]] * 2, "2 rows for 3"),
        ([[1, 1, 1], [1, 1], [1, 1, 1]], "row 1"),
        ([1, 1, 1], "row 0"),
        ([["a", 1, 1]] * 3, "malformed"),
        ({(0, 3): 1}, "names unit 3"),
        ({0: 1}, "pairs"),
        (coo([0], [1], [1], (4, 4)), "shape"),
        (math.nan, "0 or more"),
    ],
)
def test_a_malformed_matrix_is_refused(matrix, message):
    with pytest.raises(ModelError, match=message):
        laid_out(matrix)


@pytest.mark.parametrize("units", [1, 10_000])
def test_the_ring_package_runs_at_any_size(units):
    package = ring.RingPackage()
    package.work_units = units
    model = laid_out(package.create_connection_matrix(), units)
    assert aurora.run(model, until=4.0, workers=2).events == 3 * units


def test_a_large_dense_matrix_is_never_copied():
    units = 10_000
    row = np.arange(1.0, units + 1)
    tracemalloc.start()
    model = laid_out(np.broadcast_to(row, (units, units)), units)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < row.nbytes * units / 5
    assert (model.lookahead, check(model).program.links) == (1.0, None)
    assert aurora.run(model, until=3.0, workers=0).events == 2 * units
