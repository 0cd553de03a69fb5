"""A simulation package's own set-up, and the model that its connection matrix describes."""

import math
import numbers
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from aurora.model.errors import ModelError
from aurora.model.hooks import check_spelling
from aurora.model.model import Model

# With more, nearly every pair of leases is linked anyway, and the links would cost more than they save.
MOST_LINKS = 5_000_000

# Sources, targets and lookaheads.
Entries = tuple[np.ndarray, np.ndarray, np.ndarray]


class SimPkg:
    """Its attributes are set from the package's ini file, and then app_initialize may change them."""

    id: str
    work_units: int
    begin_time: float
    end_time: float
    input_files: list[Path]
    # The plugin's fields. A value may be an aurora.each.
    parameters: dict[str, Any]

    def __init_subclass__(cls) -> None:
        check_spelling(cls, SimPkg)

    def app_initialize(self) -> None:
        """Runs once, where the package is submitted."""

    def create_connection_matrix(self) -> Any:
        """The lookahead from each unit to each other: None, a number, or a dense or sparse matrix."""
        return None


def lay_out(work_units: int, matrix: Any, default_lookahead: float, add: Callable[[Model], object]) -> Model:
    """A model of the units that `add` adds, linked as the matrix says."""
    links: list[Entries] = []
    if matrix is None or isinstance(matrix, numbers.Real):
        lookahead = default_lookahead if matrix is None else float(matrix)
        if not lookahead >= 0:
            raise ModelError(f"a lookahead must be 0 or more, not {lookahead}")
    else:
        is_sparse = isinstance(matrix, Mapping) or hasattr(matrix, "tocoo")
        try:
            least, links = _survey((_sparse if is_sparse else _dense)(matrix, work_units), work_units)
        except (TypeError, ValueError, OverflowError) as error:
            raise ModelError(f"the connection matrix is malformed: {error}") from None
        lookahead = least if least < math.inf else default_lookahead
    model = Model(lookahead)
    add(model)
    if model.size != work_units:
        raise ModelError(f"the package has {work_units:,} work units, but {model.size:,} were added")
    if links:
        model.connect(*map(np.concatenate, zip(*links, strict=True)))
    return model


def _survey(parts: Iterator[Entries], size: int) -> tuple[float, list[Entries]]:
    """The least lookahead, and the links, unless any unit may send to any other with it."""
    links: list[Entries] = []
    count, least, most = 0, math.inf, 0.0
    for sources, targets, values in parts:
        is_between = sources != targets
        for at in np.flatnonzero(np.isnan(values) & is_between)[:1]:
            raise ValueError(f"the entry from {sources[at]} to {targets[at]} is NaN; None means no link")
        is_link = is_between & (values >= 0) & (values < math.inf)
        values = values[is_link]
        count += len(values)
        least, most = values.min(initial=least), values.max(initial=most)
        if count > MOST_LINKS:
            links.clear()
        else:
            links.append((sources[is_link], targets[is_link], values))
    if count == size * (size - 1) and least >= most:
        return least, []
    # A model without links would allow every send, and one from a unit to itself allows nothing new.
    return least, links if count else [(np.zeros(1, int), np.zeros(1, int), np.ones(1))]


def _lookaheads(values: Any) -> np.ndarray:
    array = np.asarray(values, float)
    may_hold_none = not isinstance(values, np.ndarray) or values.dtype.hasobject
    if may_hold_none and array.ndim == 1 and (gaps := np.isnan(array)).any():
        # NumPy has turned each None into NaN.
        items = list(values)
        if items.count(None) != gaps.sum():
            gaps = np.array([item is None for item in items])
        array[gaps] = math.inf
    return array


def _dense(matrix: Any, size: int) -> Iterator[Entries]:
    """A row at a time, so that the whole is never copied."""
    rows = np.asarray(matrix) if hasattr(matrix, "__array__") else matrix
    if len(rows) != size:
        raise ValueError(f"it has {len(rows):,} rows for {size:,} work units")
    targets = np.arange(size, dtype=np.int32)
    for source, row in enumerate(map(_lookaheads, rows)):
        if row.shape != (size,):
            raise ValueError(
                f"row {source} has the shape {row.shape}, not one entry for each of {size:,} units"
            )
        yield np.full(size, source, np.int32), targets, row


def _sparse(matrix: Any, size: int) -> Iterator[Entries]:
    if hasattr(matrix, "tocoo"):
        coo = matrix.tocoo()
        if tuple(coo.shape) != (size, size):
            raise ValueError(f"it has the shape {coo.shape} for {size:,} work units")
        # Repeated entries add up, as they do in SciPy.
        cells, cell_of = np.unique(np.asarray(coo.row, np.int64) * size + coo.col, return_inverse=True)
        yield *np.divmod(cells, size), np.bincount(cell_of, coo.data).astype(float)
    elif matrix:
        pairs = np.array(list(matrix))
        if pairs.shape != (len(matrix), 2) or pairs.dtype.kind not in "iu":
            raise ValueError("its keys must be pairs of unit numbers")
        for unit in pairs[(pairs < 0) | (pairs >= size)][:1]:
            raise ValueError(f"it names unit {unit}, but the units are 0 to {size - 1}")
        yield pairs[:, 0], pairs[:, 1], _lookaheads(list(matrix.values()))
