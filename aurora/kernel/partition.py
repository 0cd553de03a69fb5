"""Cutting a model into work units."""

from dataclasses import dataclass

import numpy as np

from aurora.kernel.links import Links
from aurora.kernel.program import Program

# METIS takes about a second for this many links. Larger graphs are coarsened by id first.
METIS_LINKS = 2_000_000


@dataclass(frozen=True)
class Partition:
    units: int
    unit_of: np.ndarray

    def split(self, ids: np.ndarray) -> dict[int, np.ndarray]:
        """For each unit that has any of these LPs, their positions in `ids`."""
        units = self.unit_of[ids]
        order = np.argsort(units, kind="stable")
        present, starts = np.unique(units[order], return_index=True)
        return dict(zip(present.tolist(), np.split(order, starts[1:]), strict=False))

    def lookaheads(self, links: Links) -> list[tuple[int, int, float]]:
        """The least lookahead from one unit to another, for each pair that has a link."""
        sources, targets = np.repeat(self.unit_of, np.diff(links.starts)), self.unit_of[links.sorted]
        crossing = sources != targets
        pairs, pair_of = np.unique(
            sources[crossing].astype(np.int64) << 32 | targets[crossing], return_inverse=True
        )
        least = np.full(len(pairs), np.inf)
        np.minimum.at(least, pair_of, links.least if links.lookaheads is None else links.lookaheads[crossing])
        return [
            (*divmod(pair, 1 << 32), value)
            for pair, value in zip(pairs.tolist(), least.tolist(), strict=True)
        ]


def blocks(size: int, units: int) -> Partition:
    """Runs of consecutive ids."""
    return Partition(units, (np.arange(size) * units // max(size, 1)).astype(np.int32))


def partition(program: Program, units: int) -> Partition:
    """At most `units` units, none empty, where neighbouring numbers tend to be neighbours in the model."""
    units = max(min(units, program.size), 1)
    links = program.links
    if links is None or units in (1, program.size):
        return blocks(program.size, units)
    block_count = program.size
    if len(links.sorted) > METIS_LINKS:
        block_count = max(program.size * METIS_LINKS // len(links.sorted) // 8, units)
    block_of = blocks(program.size, block_count).unit_of
    present, unit_of = np.unique(_metis(links, block_of, block_count, units), return_inverse=True)
    return Partition(len(present), unit_of.astype(np.int32)[block_of])


def _metis(links: Links, block_of: np.ndarray, block_count: int, units: int) -> np.ndarray:
    import pymetis

    step = -(-len(links.sorted) // METIS_LINKS)
    # An even stride could keep meeting the same few of each LP's links.
    chosen = (
        np.random.default_rng(0).integers(len(links.sorted), size=METIS_LINKS // 2)
        if step > 1
        else slice(None)
    )
    sources = np.repeat(block_of, np.diff(links.starts))[chosen].astype(np.int64)
    targets = block_of[links.sorted[chosen]].astype(np.int64)
    weights = np.ones(len(sources))
    if links.lookaheads is not None:
        # Cutting a short link narrows every window, so those are the dearest to cut.
        lookaheads = links.lookaheads[chosen]
        usual = lookaheads[(lookaheads > 0) & (lookaheads < np.inf)]
        longest = min(usual.max(), 1000 * usual.min()) if usual.size else 1.0
        weights = longest / np.clip(lookaheads, longest / 1000, longest)
    between = sources != targets
    both_ways = np.concatenate([(sources << 32 | targets)[between], (targets << 32 | sources)[between]])
    edges, edge_of = np.unique(both_ways, return_inverse=True)
    if not len(edges):
        return blocks(block_count, units).unit_of
    starts = np.searchsorted(edges, np.arange(block_count + 1) << 32)
    edge_weights = np.bincount(edge_of, np.tile(weights[between], 2)).astype(np.int64)
    graph = pymetis.CSRAdjacency(starts, edges & 0xFFFFFFFF)
    return np.asarray(pymetis.part_graph(units, graph, eweights=edge_weights, recursive=True).vertex_part)
