"""Choosing stores for a run, within their memory."""

import math
from collections import Counter
from collections.abc import Iterable

from aurora.protocol.messages import MOST_MESSAGE_BYTES, Refused, Reserve, StoreAlive
from aurora.protocol.runs import MIB, Shard
from aurora.services.placement import spread

# A store holds a unit's committed state and the one that is on its way.
STATES_PER_UNIT = 2
LEAST_PIECE_BYTES = 64


def reserved(shards: Iterable[Shard]) -> Counter[str]:
    totals: Counter[str] = Counter()
    for shard in shards:
        totals.update(dict.fromkeys(shard.stores, shard.reserved_bytes))
    return totals


def room(store: StoreAlive, taken: Counter[str]) -> float:
    if store.is_full:
        return 0
    return (
        store.capacity_bytes - max(taken[store.name], store.used_bytes) if store.capacity_bytes else math.inf
    )


def reserve(request: Reserve, stores: list[StoreAlive], taken: Counter[str]) -> list[Shard] | Refused:
    """Spread the units over the primaries, and over the backups too only if they do not fit."""
    if not stores:
        return Refused("no state store has joined the grid", for_now=True)
    stores = sorted(stores, key=lambda store: (-room(store, taken), taken[store.name]))
    unit_bytes = STATES_PER_UNIT * request.unit_bytes
    for chosen in ([store for store in stores if not store.is_backup], stores):
        rooms = [room(store, taken) for store in chosen]
        if not rooms or rooms[0] < request.package_bytes:
            continue
        rooms[0] -= request.package_bytes
        fits = [int(max(min(each / max(unit_bytes, 1), request.units), 0)) for each in rooms]
        if sum(fits) >= request.units:
            shards, end = list[Shard](), 0
            for store, count in zip(chosen, spread(request.units, fits), strict=True):
                if count or not shards:
                    size = count * unit_bytes + (0 if shards else request.package_bytes)
                    shards.append(Shard(end := end + count, [store.name], size))
            return shards
    free = sum(max(room(store, taken), 0) for store in stores)
    return Refused(
        f"it needs {(request.units * unit_bytes + request.package_bytes) / MIB:,.1f} MiB in the state stores "
        f"(the package, and twice Memory for each unit), and they have {free / MIB:,.1f} MiB free; "
        "add a store, raise their Memory, or remove a run"
    )


def backup_for(shard: Shard, stores: list[StoreAlive], taken: Counter[str]) -> StoreAlive | None:
    fit = [
        store
        for store in stores
        if store.replication_seconds and store.name not in shard.stores
        if room(store, taken) > shard.reserved_bytes
    ]
    return min(fit, key=lambda store: (not store.is_backup, taken[store.name]), default=None)


def message_shares(leases: int, stores: list[StoreAlive], taken: Counter[str]) -> dict[str, int]:
    """The message stores for an epoch, and the bytes that it may hold in each: half of what is free."""
    chosen = [store for store in stores if not store.is_backup] or stores
    chosen.sort(key=lambda store: taken[store.name])
    return {
        store.name: int(min(room(store, taken) / 2, leases * MOST_MESSAGE_BYTES // 2))
        for store in chosen[:leases]
    }


def piece_bytes(leases: int, shares: dict[str, int]) -> int:
    """A store holds one round's posts and the last round's answers, for the leases that it serves."""
    served = -(-leases // len(shares))
    most = min(min(shares.values()) // (2 * served), MOST_MESSAGE_BYTES // 4)
    return max(most // leases, LEAST_PIECE_BYTES)
