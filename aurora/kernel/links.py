"""A model's links, in compressed rows."""

from dataclasses import dataclass

import numpy as np

from aurora.model.model import Model


@dataclass(frozen=True)
class Links:
    starts: np.ndarray
    # In the order made, then by target and lookahead for the core to search.
    neighbors: np.ndarray
    sorted: np.ndarray
    # Beside `sorted`; None if every link has the lookahead `least`.
    lookaheads: np.ndarray | None
    least: float

    def of(self, lp: int) -> tuple[int, ...]:
        return tuple(self.neighbors[self.starts[lp] : self.starts[lp + 1]].tolist())

    def sources(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.starts) - 1, dtype=np.int32), np.diff(self.starts))


def gather_links(model: Model) -> Links | None:
    connections = model.connections
    if not connections:
        return None
    sources = np.concatenate([connection.sources for connection in connections])
    targets = np.concatenate([connection.targets for connection in connections])
    starts = np.concatenate([[0], np.cumsum(np.bincount(sources, minlength=model.size))]).astype(np.int64)

    def by_source(values: np.ndarray) -> np.ndarray:
        # Sorting packed pairs is several times faster than an argsort.
        pairs = sources.astype(np.int64)
        pairs <<= 32
        pairs |= values
        pairs.sort()
        return pairs.astype(np.int32)

    neighbors = targets[by_source(np.arange(len(sources), dtype=np.uint32))]
    least = min(float(connection.lookahead.min()) for connection in connections)
    if all(connection.lookahead.max() == least for connection in connections):
        return Links(starts, neighbors, by_source(targets), None, least)
    lookaheads = np.concatenate([np.broadcast_to(each.lookahead, each.sources.shape) for each in connections])
    order = np.lexsort((lookaheads, targets, sources))
    return Links(starts, neighbors, targets[order], lookaheads[order], least)
