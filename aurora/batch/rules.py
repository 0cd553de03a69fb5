"""What makes a job valid, wherever it comes from."""

from collections.abc import Iterator

import numpy as np

MOST_NODES = 2**32 - 1
MOST_JOBS = 20_000_000
# Over 30,000 years, and doubles still tell milliseconds apart.
MOST_SECONDS = 1e12


def checks(
    submit: np.ndarray, nodes: np.ndarray, limit: np.ndarray, run: np.ndarray
) -> Iterator[tuple[np.ndarray, str]]:
    """For each rule, which jobs keep it, and its wording. NaN keeps none."""
    yield (submit >= 0) & (submit <= MOST_SECONDS), f"submit_time must be from 0 to {MOST_SECONDS:g}"
    yield (
        (nodes >= 1) & (nodes <= MOST_NODES) & (nodes == np.floor(nodes)),
        "num_nodes must be a whole number above 0",
    )
    yield (
        (limit >= 1) & (limit <= MOST_SECONDS) & (limit == np.floor(limit)),
        f"limit_time must be whole seconds, from 1 to {MOST_SECONDS:g}",
    )
    yield (run > 0) & (run <= limit), "actual_run_time must be above 0, and at most the limit"
