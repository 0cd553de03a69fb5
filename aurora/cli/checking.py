"""`aurora check`: whether a model has one answer, and how many workers would help it."""

import functools
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from aurora.cli import packages
from aurora.grid import differences, suspects, ways
from aurora.grid.connection import printable
from aurora.grid.progress import show_time
from aurora.grid.survey import Forecast, Survey, survey
from aurora.grid.ways import Outcome, Way
from aurora.host import system
from aurora.model.errors import ModelError
from aurora.protocol.core import GridError

WORTH_A_GRID = 1.3
MOST_SUSPECTS = 5
_BOOT = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    "from aurora.cli import checking; checking.serve(*pickle.load(sys.stdin.buffer))"
)


def serve(job: Callable[[dict[str, Any]], object], source: Path, options: dict[str, Any], out: Path) -> None:
    """The whole life of a fresh process."""
    try:
        package = packages.load(source)
        if package.tasks:
            raise ValueError(f"{source} is task-parallel, so it has no events to check")
        kept = package.arguments.keys() & {"model", "until", "seed", "start", "compile", "sync"}
        answer = job({name: package.arguments[name] for name in kept} | options)
    except (ModelError, GridError, ValueError, OSError) as error:
        answer = error
    out.write_bytes(pickle.dumps(answer))


def _afresh(job: Callable[[dict[str, Any]], object], way: Way, source: Path, options: dict[str, Any]) -> Any:
    """What the job returns, or the ModelError that it raises."""
    with tempfile.TemporaryDirectory(prefix="aurora-") as folder:
        out = Path(folder, "answer")
        done = subprocess.run(
            [sys.executable, "-P", "-c", _BOOT],
            input=pickle.dumps(sys.path) + pickle.dumps((job, source, options, out)),
            env=os.environ | {"PYTHONHASHSEED": str(way.hash_seed)},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        )
        if not out.exists():
            last_words = done.stderr.decode(errors="replace")[-2000:]
            death = system.describe_exit(done.returncode)
            raise GridError(f"the process that ran it {way.value} {death}\n{last_words}".strip())
        answer = pickle.loads(out.read_bytes())
    if isinstance(answer, Exception) and not isinstance(answer, ModelError):
        raise answer
    return answer


def check(source: Path, until: float | None, seed: int | None) -> bool:
    """Print the findings, and return whether all ways agree."""
    options = {name: value for name, value in (("until", until), ("seed", seed)) if value is not None}
    found: Survey | ModelError = _afresh(survey, Way.FIRST, source, options)
    if isinstance(found, ModelError):
        raise found
    span = found.until if until is None else until

    @functools.cache
    def run(way: Way, until: float = span) -> Outcome:
        outcome: Outcome = _afresh(functools.partial(ways.run, way), way, source, options | {"until": until})
        return outcome

    print(f"Checking {source} up to time {show_time(span)}.", flush=True)
    first, differing = run(Way.FIRST), []
    for way in found.ways:
        verdict = "fails" if isinstance(first, ModelError) else f"{first.result.events:,} events"
        if way is not Way.FIRST:
            verdict = "same" if differences.agree(first, run(way)) else "DIFFERS"
        differing += [way] * (verdict == "DIFFERS")
        print(f"  {way.value:24} {verdict}", flush=True)

    for cause, way in suspects.causes(differing).items():
        pair = first, run(way)
        # A failed run keeps no trace, and the error may only follow from an earlier difference.
        if times := [each.time for each in pair if isinstance(each, ModelError) and each.time is not None]:
            before = run(Way.FIRST, min(times)), run(way, min(times))
            pair = pair if differences.agree(*before) else before
        print(printable(f"\nIt differs when run {way.value}.\n{differences.describe(*pair)}"))
        print(f"Likely cause: {cause.value}")
        for suspect in found.suspects.get(cause, [])[:MOST_SUSPECTS]:
            print(printable(f"  Suspect: {suspect}"))
    if not differing:
        if isinstance(first, ModelError):
            raise first
        print("\nAll ways agree.")
    print(f"\n{advice(found.forecast)}")
    return not differing


def advice(forecast: Forecast | None) -> str:
    replications = "Replications (separate runs with other seeds) are the better use of a grid."
    if forecast is None:
        return f"Forecast: this run is too short for more workers to help.\n{replications}"
    cost = f"Forecast: at {forecast.seconds_per_event * 1e6:,.2f} microseconds an event,"
    if forecast.workers == 1:
        return f"{cost} one worker is best.\n{replications}"
    best = f"{cost} {forecast.workers} workers are best, about {forecast.speed_up:.1f} times as fast as one."
    return best if forecast.speed_up >= WORTH_A_GRID else f"{best}\n{replications}"
