"""aurora.sweep."""

import contextlib
import functools
import hashlib
import importlib.util
import math
import os
import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from aurora.experiments import design
from aurora.experiments.design import Parameters
from aurora.experiments.journal import Journal
from aurora.experiments.luggage import read_files
from aurora.experiments.outcome import FailedRun, Sweep
from aurora.experiments.plan import Plan
from aurora.experiments.study import Row, Study
from aurora.experiments.venue import Venue
from aurora.grid.progress import Progress, Watcher, watching
from aurora.grid.request import MOST_WORKERS, whole
from aurora.host import environments
from aurora.kernel.identity import identify
from aurora.kernel.program import Settings
from aurora.model import importing
from aurora.model.errors import ModelError
from aurora.protocol.runs import MOST_UNITS

PathLike = str | os.PathLike[str]


def sweep(
    fn: Callable[..., Any],
    parameters: Parameters = None,
    replications: int | Iterable[int] = 1,
    seed: int = 0,
    until: float | None = None,
    workers: int | None = None,
    grid: PathLike | None = None,
    out: PathLike | None = None,
    *,
    warmup: float | None = None,
    precision: Mapping[str, float | str] | None = None,
    max_replications: int | None = None,
    files: Iterable[PathLike] = (),
    requirements: Iterable[str] = (),
    progress: bool | Watcher = False,
) -> Sweep:
    """Call fn(seed=..., **point) for every point and replication. The result is the same wherever it runs.

    fn: returns a dict of numbers, or an aurora.Model, which is run to `until` after a `warmup`.
    parameters: names with lists of values, whose product is run; or a list of points.
    replications: how many at each point, or a list of their numbers. Each has one seed at all points.
    workers: 0 runs in this process, and N on that many cores. By default, on all.
    grid: a standing grid, as HOST:PORT or an ini file.
    out: a folder for the results. A sweep makes only the runs that it does not hold yet.
    precision: replicate until these outputs' 95% intervals reach no further than this from their means,
        as in {"wait": 0.1} or {"wait": "5%"}; but at most `max_replications` times, 1,000 by default.
    files: the data files and folders that fn reads, which travel with it.
    requirements: the packages that it needs, as pip takes them.
    progress: True for a progress bar, or a function to call with each Progress.
    """
    importing.intercept({})
    began_at, folder = time.monotonic(), None if out is None else Path(out).absolute()
    if importlib.util.find_spec("scipy") is None:
        raise ModuleNotFoundError("a sweep needs SciPy, from Aurora's extra `experiments`: pip install scipy")
    points, seed = design.points_of(parameters), whole("seed", seed)
    design.check_calls(fn, points)
    plan = Plan(len(points), replications, precision, max_replications)
    workers = None if workers is None else whole("workers", workers, 0 if grid is None else 1, MOST_WORKERS)
    until, warmup = (None if each is None else float(each) for each in (until, warmup))
    # Checks them as a run would.
    Settings(math.inf if until is None else until, warmup=warmup or 0.0)
    data, wanted = read_files(files), environments.parse(requirements)
    if grid is None:
        environments.insist(wanted)
    hashes = {name: hashlib.sha256(content).digest() for name, content in data.items()}
    subject = fn, seed, until, warmup, hashes, sorted(wanted)
    is_reused = folder is not None and folder.exists()
    former = (
        [*design.keys_of(points, as_before=True), identify(subject, as_before=True).encode()]
        if is_reused
        else []
    )
    study = Study(fn, points, design.keys_of(points), until, warmup)
    identity = identify(subject) if folder else ""
    renamed = {
        old: new for old, new in zip(former, [*study.keys, identity.encode()], strict=False) if old != new
    }
    by_key, has_warned = dict(zip(study.keys, points, strict=True)), False

    def failed(key: bytes, replication: int, traceback: str) -> FailedRun:
        return FailedRun(by_key[key], replication, design.seeds_of(seed, [replication])[0], traceback)

    def on_failure(row: Row) -> None:
        nonlocal has_warned
        if not has_warned and row.point in by_key:
            first = failed(row.point, row.replication, str(row.outputs))
            warnings.warn(
                f"{first}\nThe sweep goes on, and its `failures` will list any others.", stacklevel=1
            )
            has_warned = True

    with (
        contextlib.closing(Journal(folder, identity, renamed, on_failure)) as journal,
        watching(progress, "runs") as watcher,
    ):
        venue = Venue(study, journal, workers, grid, folder, data, wanted)
        before = journal.count
        while trials := plan.missing(study.keys, journal, seed):
            total = sum(map(len, plan.replications))
            show = functools.partial(_show, watcher, journal, total, total - len(trials) - journal.count)
            show(None)
            venue.run(trials[:MOST_UNITS], show)
        total = sum(map(len, plan.replications))
        watcher(Progress(total, 0, total, total))

    rows = list(zip(study.keys, plan.replications, strict=True))
    failures = [
        failed(key, k, journal.failures[key][k]) for key, ks in rows for k in ks if k in journal.failures[key]
    ]
    outputs = [{k: journal.outputs[key][k] for k in ks if k in journal.outputs[key]} for key, ks in rows]
    if not any(outputs):
        raise ModelError(f"every run failed. {failures[0]}") from study.last_error
    figures = {"runs_made": journal.count - before, "seconds": time.monotonic() - began_at}
    result = Sweep(points, outputs, seed, failures, venue.stats | figures)
    if folder:
        result.save(folder)
    if plan.imprecise:
        warnings.warn(
            f"{len(plan.imprecise):,} of {len(points):,} points lack the precision after {plan.most:,} "
            f"replications, the first at {design.show(points[min(plan.imprecise)])}",
            stacklevel=2,
        )
    return result


def _show(watcher: Watcher, journal: Journal, total: int, offset: int, waiting_for: str | None) -> None:
    done = min(journal.count + offset, total)
    watcher(Progress(done, 0, total, done, waiting_for))
