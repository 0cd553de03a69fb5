"""What makes a job valid, wherever it comes from."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numba.extending import register_jitable

from aurora.batch.records import compiled

MOST_NODES = 2**32 - 1
MOST_JOBS = 20_000_000
# Over 30,000 years, and doubles still tell milliseconds apart.
MOST_SECONDS = 1e12
_OF_A_JOB = (
    f"submit_time must be from 0 to {MOST_SECONDS:g}",
    "num_nodes must be a whole number above 0",
    f"limit_time must be whole seconds, from 1 to {MOST_SECONDS:g}",
    "actual_run_time must be above 0, and at most the limit",
)
OF_AN_APPEND = (
    *_OF_A_JOB,
    "submit_time < current_time, which is {now:g}",
    "submit times must be non-decreasing",
)
_RULES = len(OF_AN_APPEND)


@register_jitable  # type: ignore[untyped-decorator]
def _kept(submit: Any, nodes: Any, limit: Any, run: Any) -> tuple[Any, ...]:
    """Of numbers or of arrays. NaN keeps none."""
    return (
        (submit >= 0) & (submit <= MOST_SECONDS),
        (nodes >= 1) & (nodes <= MOST_NODES) & (nodes == np.floor(nodes)),
        (limit >= 1) & (limit <= MOST_SECONDS) & (limit == np.floor(limit)),
        (run > 0) & (run <= limit),
    )


def checks(
    submit: np.ndarray, nodes: np.ndarray, limit: np.ndarray, run: np.ndarray
) -> Iterator[tuple[np.ndarray, str]]:
    """For each rule, which jobs keep it, and its wording."""
    return zip(_kept(submit, nodes, limit, run), _OF_A_JOB, strict=True)


@compiled
def first_broken(machines: Any, rows: Any) -> tuple[int, int]:
    """The first rule of OF_AN_APPEND that any row breaks, and the first such row, which is -1 if none."""
    machine, broken, culprit = machines[0], _RULES, -1
    latest = machine.latest_submit
    for at in range(len(rows)):
        submit, nodes = rows[at, 0], rows[at, 1]
        kept = (*_kept(submit, nodes, rows[at, 2], rows[at, -1]), submit >= machine.now, submit >= latest)
        for rule in range(broken):
            if not kept[rule]:
                broken, culprit = rule, at
                break
        # A rejected job counts for nothing, so it holds no later one back.
        if nodes <= machine.nodes:
            latest = max(latest, submit)
    return broken, culprit
