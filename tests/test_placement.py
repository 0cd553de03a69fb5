import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from models import single

import aurora
from aurora.grid.request import check
from aurora.kernel.partition import partition
from aurora.protocol import horizons
from aurora.protocol.messages import Pace
from aurora.protocol.runs import NEVER, Package
from aurora.services.overlap import Overlap
from aurora.services.placement import Placement


def settle(seconds_per_window, leases, clients=8, seats=1):
    """The numbers of leases that a run goes through, given what a window really costs on each."""
    placement = Placement(Package(None, None, None, 32, 1.0, None, 0.0, math.inf, leases, False, b""))
    history, now, pace = [leases], 0.0, Pace(time=0.0)
    while now < 25:
        compute, exchange = seconds_per_window(history[-1])
        windows = 0.05 / (compute + exchange * (history[-1] > 1))
        rounds = windows if history[-1] > seats else 1
        now += 0.05
        pace = Pace(
            pace.rounds + rounds,
            pace.time + windows,
            pace.events + 1000 * windows,
            pace.seconds + compute * windows + exchange * (windows if history[-1] > 1 else 1),
            pace.compute_seconds + compute * windows * history[-1],
            pace.slowest_seconds + compute * windows,
            laps=pace.laps + windows * (1 < history[-1] <= seats),
        )
        if placement.review(pace, history[-1], clients, seats, now, 0.3):
            history.append(placement.wanted)
            pace = Pace(time=pace.time)
            placement.stopwatch.restart()
    return history


def test_heavy_windows_are_spread():
    assert settle(lambda leases: (0.02 / leases, 2e-4), leases=1) == [1, 8]


def test_light_windows_are_gathered():
    assert settle(lambda leases: (1e-4 / leases, 2e-4), leases=8) == [8, 1]


def test_windows_that_are_too_light_for_the_network_are_spread_over_one_client():
    def costs(leases):
        return 1e-3 / leases, 5e-5 if 1 < leases <= 4 else 1e-3

    assert settle(costs, leases=1, clients=16, seats=4) == [1, 4]
    assert settle(costs, leases=16, clients=16, seats=4) == [16, 4]
    assert settle(costs, leases=1, clients=16) == [1]


def test_a_spread_that_does_not_pay_is_undone_and_not_repeated():
    # The clients share one core.
    assert settle(lambda leases: (0.02 if leases == 1 else 0.025, 2e-4), leases=1, clients=2) == [1, 2, 1]


def test_the_best_count_is_found_between_those_that_were_tried():
    # Eight clients share two cores, so each one more adds only to the wait.
    history = settle(
        lambda leases: (0.005 / leases, 5e-4 if leases < 3 else 0.0035 + 1e-4 * leases), leases=1
    )
    assert history[:2] == [1, 8] and history[-1] == 2 and len(history) <= 5


def test_a_slow_start_is_not_held_against_a_count():
    delays = iter([0.03] * 14)
    assert settle(lambda n: (0.02 if n == 1 else next(delays, 0.01), 2e-4), leases=1, clients=2) == [1, 2]


def rounds(overlap, computing, exchange, count=40):
    paces = (Pace(seconds=n * (computing + exchange), slowest_seconds=n * computing) for n in range(count))
    return [overlap.span(pace, 2.0 * n, 2.0) for n, pace in enumerate(paces)]


def test_a_window_overlaps_the_exchange_by_as_much_as_that_hides():
    assert rounds(Overlap(), 0.02, 0.0065)[-1] == pytest.approx(0.5)
    assert rounds(Overlap(), 0.02, 0.019)[-1] == pytest.approx(1.0)
    assert max(rounds(Overlap(), 0.02, 0.001) + rounds(Overlap(), 0.002, 0.005)) == 0
    assert rounds(Overlap(), 0.02, 0.0065, 300)[257] == 0


MOMENTS = st.tuples(st.sampled_from([0.0, 0.1, 1.0, 1.5, 1e17]), st.integers(0, 2)) | st.just(NEVER)


@given(st.lists(MOMENTS, min_size=1, max_size=5), st.sampled_from([0.0, 0.1, 1.0]))
def test_dense_horizons_are_those_of_a_complete_graph(nexts, lookahead):
    everyone = range(len(nexts))
    links = [[(receiver, lookahead) for receiver in everyone if receiver != sender] for sender in everyone]
    limits = horizons.dense(nexts, lookahead)
    assert limits == horizons.sparse(nexts, links)
    assert min(nexts) == NEVER or limits[nexts.index(min(nexts))] > min(nexts)


class Idle(aurora.LP):
    pass


@pytest.mark.parametrize("metis_links", [10**6, 2000])
def test_linked_models_are_cut_along_few_links(metis_links, monkeypatch):
    monkeypatch.setattr("aurora.kernel.partition.METIS_LINKS", metis_links)
    # A torus, whose ids are shuffled unless the graph counts as too large to see past its ids.
    ids = np.random.default_rng(0).permutation(1024) if metis_links > 2000 else np.arange(1024)
    model = single(Idle, 1024)
    for axis in (0, 1):
        for step in (-1, 1):
            model.connect(ids.reshape(32, 32), np.roll(ids.reshape(32, 32), step, axis))
    program = check(model).program
    parts = partition(program, 4)
    sources = np.repeat(parts.unit_of, 4)
    assert (sources != parts.unit_of[program.links.neighbors]).mean() < 0.12
    assert np.bincount(parts.unit_of).max() < 1.2 * 256


def test_short_links_stay_inside_a_unit():
    model, ring = single(Idle, 8), np.arange(8)
    model.connect(ring, (ring + 1) % 8, lookahead=np.where(ring % 4 == 1, 5.0, 0.01))
    program = check(model).program
    assert sorted(partition(program, 2).lookaheads(program.links)) == [(0, 1, 5.0), (1, 0, 5.0)]
