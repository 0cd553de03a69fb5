"""aurora.sweep, in this process and on its own cores."""

import csv
import dataclasses
import functools
import math
import operator
import os
import random
import statistics

import numpy as np
import pyarrow.parquet
import pytest
import simpy
from models import single
from processes import call
from scipy import stats

import aurora
from aurora.experiments import design, journal, venue
from aurora.host.disk import SqliteDisk
from aurora.kernel.identity import identify

SCALE = 1.0
sweep = functools.partial(aurora.sweep, workers=0)


def noisy(seed, mean=0.0, spread=1.0):
    return {"x": SCALE * random.Random(seed).gauss(mean, spread), "count": seed % 7}


def test_runs_are_a_local_loop_in_a_fixed_order_wherever_they_are_made(monkeypatch):
    # Changed since import, so a client's own import would not have it.
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    seeds = design.seeds_of(4, range(300))
    expected = [
        {"mean": mean, "spread": spread, "replication": k, "seed": seed, **noisy(seed, mean, spread)}
        for mean in (2, 1)
        for spread in (0.5, 1.0)
        for k, seed in enumerate(seeds)
    ]
    for workers in (0, 2, None):
        result = aurora.sweep(noisy, {"mean": [2, 1], "spread": np.array([0.5, 1])}, 300, 4, workers=workers)
        assert result.runs.to_pylist() == expected
    assert sweep(noisy, [{"mean": 1, "spread": 0.5}], [17], 4).runs.to_pylist() == [expected[617]]


def test_a_sweep_larger_than_one_job_is_several(monkeypatch):
    monkeypatch.setattr("aurora.experiments.sweeping.MOST_UNITS", 40)
    assert aurora.sweep(noisy, None, 70, workers=1).runs == sweep(noisy, None, 70).runs


def test_seeds_are_distinct_and_never_change():
    seeds = design.seeds_of(0, range(1_000_000))
    assert len(set(seeds)) == len(seeds) and 0 <= min(seeds) <= max(seeds) < 2**31
    assert seeds[:3] == [62783628, 404406604, 365528785]
    assert not set(seeds[:1000]) & set(design.seeds_of(1, range(1000)))


def test_the_summary_is_students_interval():
    result = sweep(noisy, {"mean": [0, 5]}, 12)
    values = result.runs["x"].to_pylist()[12:]
    low, high = stats.ttest_1samp(values, 0).confidence_interval()
    row = result.summary.to_pylist()[1]
    assert [row[name] for name in ("mean", "x.mean", "x.std", "x.low", "x.high", "x.n")] == pytest.approx(
        [5, statistics.mean(values), statistics.stdev(values), low, high, 12]
    )


def test_missing_and_extreme_outputs_are_summarised():
    def odd(seed):
        return {"gap": [None, math.nan, 2][seed % 3], "huge": math.inf, "same": 0.1, "wide": 2**70}

    row = sweep(odd, None, 30).summary.to_pylist()[0]
    assert (row["gap.mean"], row["huge.mean"], row["wide.mean"]) == (2, math.inf, 2.0**70)
    assert 0 < row["gap.n"] < 30 and (row["same.low"], row["same.high"]) == (0.1, 0.1)
    assert math.isnan(sweep(noisy).summary["x.low"][0].as_py())


def mmc(seed, arrival, servers):
    rng, env, waits = random.Random(seed), simpy.Environment(), []
    desk = simpy.Resource(env, servers)

    def customer():
        with desk.request() as turn:
            came = env.now
            yield turn
            if came > 100:
                waits.append(env.now - came)
            yield env.timeout(rng.expovariate(1))

    def source():
        while env.now < 500:
            yield env.timeout(rng.expovariate(arrival))
            env.process(customer())

    env.process(source())
    env.run()
    return {"wait": statistics.fmean(waits)}


def test_intervals_cover_erlang_c_at_about_the_nominal_rate():
    busy = 2**3 / 6 * 3
    exact = busy / (1 + 2 + 2 + busy) / (3 - 2)
    waits = np.reshape(aurora.sweep(mmc, {"arrival": 2, "servers": 3}, 600).runs["wait"], (40, 15))
    intervals = [aurora.experiments.intervals.interval(row) for row in waits.tolist()]
    assert sum(each.low < exact < each.high for each in intervals) >= 34


def test_precision_adds_replications_only_where_they_are_needed():
    points, precision = {"mean": 10, "spread": [0.01, 1, 3]}, {"x": "3%"}
    result = sweep(noisy, points, precision=precision)
    rows = result.summary.to_pylist()
    assert all(row["x.high"] - row["x.mean"] <= 0.03 * row["x.mean"] for row in rows)
    assert rows[0]["x.n"] == 10 < rows[1]["x.n"] < 100 < rows[2]["x.n"] < 600
    assert aurora.sweep(noisy, points, precision=precision).runs == result.runs
    with pytest.warns(UserWarning, match="1 of 3 points lack the precision after 100 .* spread=3"):
        capped = sweep(noisy, points, precision={"x": 0.3}, max_replications=100)
    assert capped.summary["x.n"][2].as_py() == 100


class Clock(aurora.LP):
    rate: float = 1.0

    def on_start(self):
        self.on_tick()

    def on_tick(self):
        self.tally("gap", gap := self.rng.exponential(1 / self.rate))
        self.send(self.id, gap)


def clocks(seed, rate):
    return single(Clock, 3, rate=rate)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_model_is_run_and_its_summary_taken(workers):
    row = aurora.sweep(clocks, {"rate": 2.0}, 2, until=50, warmup=5, workers=workers).runs.to_pylist()[1]
    gap = aurora.run(clocks(0, 2.0), 50, row["seed"], warmup=5).summary["gap"]
    assert (row["gap"], row["gap.count"], row["gap.max"]) == (gap.mean, gap.count, gap.max)


def test_no_run_depends_on_the_ones_before():
    def careless(seed, stock):
        stock.append(random.random() + np.random.random())
        return sum(stock)

    state = random.getstate()
    assert sweep(careless, [{"stock": []}], 5).runs[4:] == sweep(careless, [{"stock": []}], [4]).runs
    assert random.getstate() == state


def fragile(seed, way):
    if way != "fine" and seed == design.seeds_of(0, [7])[0]:
        os._exit(3) if way == "crash" else 1 / 0
    return {"x": 1}


def test_failed_runs_are_reported_and_the_rest_kept(tmp_path):
    with pytest.warns(UserWarning, match="Replication 7 with way="):
        result = aurora.sweep(fragile, {"way": ["fine", "raise", "crash"]}, 20, out=tmp_path / "out")
    assert result.summary["x.n"].to_pylist() == [20, 19, 19]
    raised, crashed = result.failures
    assert (raised.point, raised.replication, raised.seed) == ({"way": "raise"}, 7, *design.seeds_of(0, [7]))
    assert "in fragile" in raised.traceback and raised.traceback.endswith("division by zero")
    assert crashed.point == {"way": "crash"} and "failed 3 times" in crashed.traceback
    assert str(raised) in (tmp_path / "out" / "failures.txt").read_text()


@pytest.mark.filterwarnings("ignore:Replication")
@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (noisy, {"parameters": {"maen": [1]}}, "unexpected keyword argument 'maen'"),
        (lambda: 1, {}, "unexpected keyword argument 'seed'"),
        (noisy, {"parameters": {"seed": [1]}}, "the sweep sets it"),
        (noisy, {"parameters": {"mean": []}}, "mean has no values"),
        (noisy, {"parameters": {"mean": {1, 2}}}, "has no order"),
        (noisy, {"parameters": {"mean": [1, 1]}}, "mean=1 is there twice"),
        (noisy, {"parameters": [1, 2]}, "list of dicts"),
        (noisy, {"parameters": {"mean": range(10**4), "spread": range(10**4)}}, "at most 5,000,000 runs"),
        (noisy, {"replications": 0}, "replications must be from 1"),
        (noisy, {"precision": {"y": 1}}, "y, which is not an output"),
        (noisy, {"precision": {"x": "small"}}, "must be above 0"),
        (noisy, {"max_replications": 5}, "with a precision"),
        (noisy, {"precision": {"x": 1}, "max_replications": 0}, "max_replications must be from 2"),
        (noisy, {"until": 5}, "until and warmup are for"),
        (noisy, {"files": ["nowhere.csv"]}, "does not exist"),
        (noisy, {"files": [os.__file__]}, "not inside the current folder"),
        (noisy, {"requirements": ["simpy<1"]}, r"lacks simpy<1 \(it has 4"),
        (noisy, {"requirements": ["--index-url=x"]}, "not a package's name"),
        (noisy, {"requirements": ["a @ file:///a"]}, "not a package's name"),
        (lambda seed: None, {}, "must return a dict"),
        (lambda seed: {"x": [1]}, {}, "the output x must be a number"),
        (lambda seed: {"seed": 1}, {}, "holds another value"),
    ],
)
def test_mistakes_are_named(function, options, message):
    with pytest.raises((ValueError, TypeError, OSError, aurora.ModelError), match=message):
        sweep(function, **options)


def test_a_function_that_cannot_travel_runs_here_unless_workers_are_asked_for():
    with open(os.devnull, "w") as log:
        function = functools.partial(lambda log, seed: log.write("x"), log)
        assert aurora.sweep(function).runs["value"].to_pylist() == [1]
        with pytest.raises(aurora.ModelError, match="cannot be sent"):
            aurora.sweep(function, workers=1)


def test_an_interrupted_sweep_resumes_and_a_finished_one_extends(tmp_path, monkeypatch):
    def interrupt(progress):
        if progress.events:
            raise KeyboardInterrupt

    monkeypatch.setattr(venue, "TRIALS_AT_ONCE", 7)
    with pytest.raises(KeyboardInterrupt):
        sweep(noisy, {"mean": [1, 2]}, 10, out=tmp_path, progress=interrupt)
    assert aurora.sweep(noisy, {"mean": [1, 2]}, 10, out=tmp_path).stats["runs_made"] == 13
    wider = sweep(noisy, {"mean": [0, 2, 1]}, 11, out=tmp_path)
    assert wider.stats["runs_made"] == 13
    assert wider.runs == sweep(noisy, {"mean": [0, 2, 1]}, 11).runs
    assert pyarrow.parquet.read_table(tmp_path / "summary.parquet") == wider.summary


@dataclasses.dataclass
class Scenario:
    shift: list

    def run(self, seed):
        return self.shift[0]


def test_a_folder_is_refused_to_anything_that_could_give_other_numbers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data.txt").write_text("1")
    sweep(noisy, out="a", files="data.txt")
    sweep(Scenario([1]).run, out="b")
    for function, options in [(noisy, {"out": "a", "seed": 1}), (Scenario([2]).run, {"out": "b"})]:
        with pytest.raises(FileExistsError, match="other code, files or settings"):
            sweep(function, files=["data.txt"] * (function is noisy), **options)
    with monkeypatch.context() as changed, pytest.raises(FileExistsError):
        changed.setitem(globals(), "SCALE", 2.0)
        sweep(noisy, out="a", files="data.txt")
    (tmp_path / "data.txt").write_text("2")
    with pytest.raises(FileExistsError):
        sweep(noisy, out="a", files="data.txt")
    (tmp_path / "runs.csv").write_text("mine")
    with pytest.raises(FileExistsError, match=r"runs\.csv, which is not from a sweep"):
        sweep(noisy, out=".")


def test_points_that_hold_objects_are_told_apart_by_their_contents(tmp_path):
    def run(seed, scenario):
        return scenario.run(seed)

    sweep(run, {"scenario": [Scenario([1])]}, out=tmp_path)
    again = sweep(run, {"scenario": [Scenario([2]), Scenario([1])]}, out=tmp_path)
    assert (again.runs["value"].to_pylist(), again.stats["runs_made"]) == ([2, 1], 1)


def test_a_folder_outlasts_comments_and_the_names_of_earlier_releases(tmp_path, monkeypatch):
    source = """
@dataclasses.dataclass
class Case:
    size: int
result = aurora.sweep(lambda seed, case: case.size + Case(1).size, {"case": [Case(2)]}, 3, out=out, workers=0)
"""

    def runs_made(comment):
        scope = {"__name__": "__main__", "aurora": aurora, "dataclasses": dataclasses, "out": tmp_path / "a"}
        exec(comment + source, scope)
        assert scope["result"].runs["value"].to_pylist() == [3, 3, 3]
        return scope["result"].stats["runs_made"]

    def marked(root, as_before=False):
        """The earlier names differ only on Python 3.14, unless they are made to."""
        return identify(root, as_before or is_earlier) + "!" * (as_before or is_earlier)

    for module in ("design", "sweeping"):
        monkeypatch.setattr(f"aurora.experiments.{module}.identify", marked)
    is_earlier = True
    assert runs_made("") == 3
    is_earlier = False
    assert runs_made("") == 0
    monkeypatch.undo()
    assert runs_made("# A comment.\n") == 0


def test_progress_ends_with_all_runs_done_even_if_none_was_left(tmp_path):
    for _ in range(2):
        seen = []
        sweep(noisy, replications=3, out=tmp_path, progress=seen.append)
        assert (seen[-1].time, seen[-1].until) == (3, 3)


def test_a_later_format_is_refused(tmp_path):
    sweep(noisy, out=tmp_path)
    disk = SqliteDisk(tmp_path / journal.FILE)
    disk.put("format", b"2")
    disk.commit()
    disk.close()
    with pytest.raises(aurora.GridError, match="from a later release"):
        sweep(noisy, out=tmp_path)


def test_text_stays_text_in_spreadsheets_and_plots(tmp_path):
    result = sweep(
        lambda seed, name, n: {"=$x^$": -n}, {"name": ["=1+1", "_$a^$", 'a,"b'], "n": [1, 2, 3]}, 2
    )
    result.to_csv(tmp_path / "runs.csv")
    with (tmp_path / "runs.csv").open(newline="") as file:
        table = list(csv.reader(file))
    assert (table[0][-1], table[1][0], table[1][-1], table[-1][0]) == ("'=$x^$", "'=1+1", "-1", 'a,"b')
    figure = result.plot(x="n")
    figure.savefig(tmp_path / "plot.png")
    assert [text.get_text() for text in figure.legends[0].texts] == ["name==1+1", "name=_$a^$", 'name=a,"b']
    assert list(figure.axes[0].lines[0].get_ydata()) == [-1, -2, -3]


def test_the_command(tmp_path):
    (tmp_path / "bank.py").write_text(
        "import aurora\n"
        "def bank(seed, tellers=1, rule='07'):\n"
        "    return {'wait': len(rule) / tellers}\n"
        "aurora.sweep(print)\n"
    )
    said = call("aurora", "sweep", "bank.py", "tellers=1,4", "rule=007", "-r", 3, "--plot", cwd=tmp_path)
    assert "6 runs" in said and (tmp_path / "results" / "bank" / "summary.png").exists()
    summary = pyarrow.parquet.read_table(tmp_path / "results" / "bank" / "summary.parquet")
    assert summary["wait.mean"].to_pylist() == [3, 0.75]
    said = call("aurora", "sweep", "bank.py:bank", "tellers=0,1", "--only", 5, cwd=tmp_path, fails=True)
    assert "Replication 5 with tellers=0" in said and "1 runs, 1 failed" in said
    assert "not a number" in call("aurora", "sweep", "bank.py", "tellers=1..4", cwd=tmp_path, fails=True)


DRAWS = random.expovariate, np.random.exponential, stats.expon(scale=2).rvs


def test_references_to_the_global_generators_follow_the_seed_on_workers():
    def draw(seed, given):
        return {
            "given": given.rvs(),
            **{str(number): each() if number else each(1) for number, each in enumerate(DRAWS)},
        }

    def plain(seed):
        random.seed(seed)
        np.random.seed(seed)
        return draw(seed, stats.expon())

    runs = aurora.sweep(lambda seed, d: draw(seed, d), {"d": stats.expon()}, 4, workers=2).runs
    assert runs.select(["given", "0", "1", "2"]).to_pylist() == [plain(s) for s in runs["seed"].to_pylist()]


def test_a_folder_is_refused_once_another_method_of_the_object_has_changed(tmp_path):
    class Clinic:
        def beds(self):
            return 1

        def run(self, seed):
            return self.beds()

    sweep(Clinic().run, out=tmp_path / "out")
    Clinic.beds = lambda self: 2
    with pytest.raises(FileExistsError, match="other code"):
        sweep(Clinic().run, out=tmp_path / "out")


def test_objects_that_look_alike_are_told_apart():
    result = sweep(lambda seed, f, x: f(x), {"f": [lambda x: x, lambda x: -x], "x": [1, 2, 3]}, 2)
    assert set(result.runs["f"].to_pylist()) == {"<lambda> #1", "<lambda> #2"}
    assert len(result.plot().axes[0].containers) == 2
    picks = {"pick": [operator.itemgetter(0), operator.itemgetter(1)]}
    assert sweep(lambda seed, pick: pick([5, 6]), picks).runs["value"].to_pylist() == [5, 6]


def test_a_rare_event_that_has_not_happened_is_not_precise():
    with pytest.warns(UserWarning, match="lack the precision after 50"):
        sweep(lambda seed: 0, precision={"value": "10%"}, max_replications=50)


def test_a_point_that_always_crashes_costs_the_others_nothing():
    with pytest.warns(UserWarning, match="exited with code 1"):
        result = aurora.sweep(lambda seed, x: x or os._exit(1), {"x": [0, 1]}, 12, workers=2)
    assert (result.runs.num_rows, [each.point for each in result.failures]) == (12, [{"x": 0}] * 12)
