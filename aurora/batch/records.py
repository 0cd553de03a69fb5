"""The scheduler's memory: NumPy records that Python and the compiled code share."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic

F = TypeVar("F", bound=Callable[..., Any])

NONE, EASY, EASY_STRICT, CONSERVATIVE, CONSERVATIVE_STRICT, REPLAY = range(6)
BACKFILLS = {
    "easy": EASY,
    "conservative": CONSERVATIVE,
    "easy-strict": EASY_STRICT,
    "conservative-strict": CONSERVATIVE_STRICT,
    "none": NONE,
}
# The sign with which a job's limit counts.
PRIORITIES = {"fcfs": 0, "sjf": 1, "ljf": -1}
LOADED, COMING, WAITING, RUNNING, DONE, REJECTED = range(6)
NIL = -1

JOB = np.dtype(
    [
        # Its place in a tree, and its subtree's least limit and total nodes.
        ("key", "f8"),
        ("least", "f8"),
        ("total", "i8"),
        ("left", "i4"),
        ("right", "i4"),
        ("parent", "i4"),
        ("weight", "i4"),
        ("limit", "f8"),
        ("nodes", "i8"),
        ("submit", "f8"),
        ("run", "f8"),
        # While it waits, any start that it has been promised.
        ("start", "f8"),
        ("state", "i4"),
        # How many jobs were enqueued before it.
        ("turn", "i4"),
    ]
)
# The waiting jobs of one width, as a tree in the order of backfill candidates.
WIDTH = np.dtype([("nodes", "i8"), ("least", "f8"), ("root", "i8")])
END = np.dtype([("time", "f8"), ("job", "i8")])
# From this time until the next step's, so many nodes are neither in use nor promised.
STEP = np.dtype([("time", "f8"), ("free", "i8")])
MACHINE = np.dtype(
    [(name, "i8") for name in ("backfill", "priority", "nodes", "free", "widths", "steps")]
    # The trees of the running jobs, and of those that wait in a replay.
    + [(name, "i8") for name in ("root", "recorded")]
    # Places in the queue: its end, the end of the part in order, the first job still to come, and the first
    # that has not started.
    + [(name, "i8") for name in ("queued", "ordered", "arrived", "head")]
    # How many jobs before `arrived` the policy has not seen, and a place that none of them is before.
    + [(name, "i8") for name in ("unseen", "fresh")]
    # Late jobs were enqueued for the present instant, and are waiting before it is handled again.
    + [(name, "i8") for name in ("submitted", "late", "waiting", "running", "done")]
    + [(name, "f8") for name in ("now", "promised", "first_submit", "latest_submit", "latest_end")]
    + [(name, "f8") for name in ("makespan", "area", "waits", "runs", "slowdowns")]
)


def compiled(function: F, nogil: bool = False) -> F:
    return cast(F, numba.njit(cache=True, nogil=nogil, error_model="numpy", _nrt=False)(function))


def compiled_without_gil(function: F) -> F:
    """For calls that may be long. A short one would only have to wait to get the lock back."""
    return compiled(function, nogil=True)


@intrinsic  # type: ignore[untyped-decorator]
def shift(_: Any, array: Any, first: Any, end: Any, by: Any) -> Any:
    """array[first + by : end + by] = array[first:end], by memmove. Numba's own would make a copy."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        items, (first, end, by) = context.make_array(array)(context, builder, arguments[0]), arguments[1:]
        source = builder.gep(items.data, [first])
        cgutils.raw_memmove(
            builder, builder.gep(source, [by]), source, builder.sub(end, first), items.itemsize
        )

    return numba.void(array, numba.intp, numba.intp, numba.intp), generate
