"""The digest and the statistics, merged from each lease's share in a way that no partition can change."""

import hashlib
import math
from dataclasses import dataclass

import msgspec
import numpy as np

from aurora.kernel import parcels, symbols


@dataclass(frozen=True)
class Tally:
    """The observations of all LPs since the warm-up. Without any, all but count and total are NaN."""

    count: int
    total: float
    mean: float
    std: float
    min: float
    max: float


@dataclass(frozen=True)
class Level:
    """A quantity over time since the warm-up, across the `lps` LPs that have set it."""

    lps: int
    # Averaged over time: for one LP, and for the sum of all of them.
    mean: float
    total: float
    # The extremes of any one LP.
    min: float
    max: float
    # The sum of all at the end.
    final: float


def _sum(values: np.ndarray) -> float:
    """Exactly rounded, and so the same in any order."""
    try:
        return math.fsum(values.tolist())
    except (OverflowError, ValueError):
        return float(np.sort(values).sum())


def _tally(cells: np.ndarray) -> Tally:
    counts, means, squares = cells["a"], cells["b"], cells["c"]
    count, total = int(_sum(counts)), _sum(counts * means)
    if not count:
        return Tally(0, 0.0, math.nan, math.nan, math.nan, math.nan)
    mean = total / count
    spread = _sum(squares + counts * (means - mean) ** 2)
    std = math.sqrt(spread / (count - 1)) if count > 1 else math.nan
    return Tally(count, total, mean, std, float(cells["low"].min()), float(cells["high"].max()))


def _level(cells: np.ndarray, warmup: float, end: float) -> Level:
    since, values, areas = cells["a"], cells["b"], cells["c"]
    total = _sum(areas + values * (end - since)) / (end - warmup) if end > warmup else math.nan
    low, high = min(cells["low"].min(), values.min()), max(cells["high"].max(), values.max())
    return Level(len(cells), total / len(cells), total, float(low), float(high), _sum(values))


def merge(finals: list[bytes], warmup: float, end: float) -> tuple[str, dict[str, Tally | Level]]:
    shares = [msgspec.msgpack.decode(final, type=parcels.Final) for final in finals]
    ids = np.frombuffer(b"".join(share.ids for share in shares), np.int32)
    digests = np.empty(len(ids), "<i8")
    digests[ids] = np.frombuffer(b"".join(share.digests for share in shares), "<i8")
    return hashlib.sha256(digests.tobytes()).hexdigest()[:32], statistics(
        [s.cells for s in shares], warmup, end
    )


def statistics(shares: list[parcels.Cells], warmup: float, end: float) -> dict[str, Tally | Level]:
    by_name: dict[str, list[np.ndarray]] = {}
    for share in shares:
        cells = share.array()
        cells = cells[np.argsort(cells["name"], kind="stable")]
        edges = np.searchsorted(cells["name"], np.arange(len(share.names) + 1))
        for name, first, last in zip(share.names, edges, edges[1:], strict=False):
            by_name.setdefault(name, []).append(cells[first:last])
    summary: dict[str, Tally | Level] = {}
    for name, parts in by_name.items():
        cells, short = np.concatenate(parts), name[len(symbols.TALLY) :]
        if name.startswith(symbols.TALLY):
            summary[short] = _tally(cells)
        else:
            summary[f"{short} (level)" if symbols.TALLY + short in by_name else short] = _level(
                cells, warmup, end
            )
    return dict(sorted(summary.items()))
