import csv

import epidemic
import numpy as np
import phold
import pytest
import torus
from models import answer
from processes import ROOT

import aurora

PUBLISHED = ROOT.parent / "shared" / "validation" / "torus_mva.csv"
# Stations, jobs and link delay; the mean service is 1.
NETWORKS = [(16, 64, 0), (16, 64, 1), (64, 256, 1), (1024, 4096, 1), (1024, 16384, 10)]
BATCHES = 30
# Student's t for 29 degrees of freedom, at 99%.
T = 2.756


def mean_value_analysis(stations, jobs, delay):
    """The exact throughput of a station, and the mean sojourn there."""
    queued = 0.0
    for population in range(1, jobs + 1):
        sojourn = 1 + queued
        throughput = population / (stations * (sojourn + delay))
        queued = throughput * sojourn
    return throughput, sojourn


@pytest.mark.parametrize(("stations", "jobs", "delay"), NETWORKS)
def test_queue_matches_mean_value_analysis(stations, jobs, delay):
    side, length = int(stations**0.5), max(400_000 // stations, 1000)
    model = torus.torus(torus.Network(side, side, jobs, 1.0, delay), length)
    result = aurora.run(model, (BATCHES + 2) * length, seed=1, warmup=2 * length, workers=0)
    table = result.tables["Batch"]
    served, sojourn, service = (
        table[name].to_numpy().reshape(-1, stations).sum(axis=1)[2:] for name in torus.Batch._fields
    )
    throughput, mean_sojourn = mean_value_analysis(stations, jobs, delay)
    for batches, exact in (
        (served / stations / length, throughput),
        (service / stations / length, throughput),
        (sojourn / served, mean_sojourn),
    ):
        half_width = T * batches.std(ddof=1) / BATCHES**0.5
        assert abs(batches.mean() - exact) < half_width < 0.005 * exact
    assert result.summary["jobs"].mean == pytest.approx(throughput * mean_sojourn, rel=0.002)
    assert result.summary["busy"].mean == pytest.approx(throughput, rel=0.003)


@pytest.mark.skipif(not PUBLISHED.exists(), reason="the reference table is not beside this checkout")
def test_the_analysis_matches_the_reference_table():
    reference = list(csv.DictReader(PUBLISHED.read_text().splitlines()))
    assert [(int(row["nodes"]), int(row["jobs"]), int(row["link_delay"])) for row in reference] == NETWORKS
    for row, network in zip(reference, NETWORKS, strict=True):
        exact = float(row["throughput_per_node"]), float(row["mean_sojourn"])
        assert mean_value_analysis(*network) == pytest.approx(exact, abs=1e-8)


SMALL = {
    "Queue": lambda: torus.torus(torus.Network(6, 8, 100, 1.0, 1.0), 20.0),
    "PHOLD": lambda: phold.build(nodes=50),
    "Epidemic": lambda: epidemic.build(people=2000),
}


@pytest.mark.parametrize("name", SMALL)
def test_a_sample_gives_one_answer(name):
    alone = aurora.run(SMALL[name](), 80, workers=0, compile=False, sample_every=5)
    assert alone.events > 4000
    assert answer(aurora.run(SMALL[name](), 80, workers=2, sample_every=5)) == answer(alone)


def test_the_epidemic_infects_nobody_twice_and_dies_out():
    result = aurora.run(epidemic.build(people=20_000), sample_every=1, workers=0)
    cases, levels = result.tables["Exposure"]["lp"].to_numpy(), result.tables["levels"].to_pylist()
    assert len(np.unique(cases)) == len(cases) > 10_000
    assert (levels[-1]["infectious"], levels[-1]["recovered"]) == (0, len(cases))
