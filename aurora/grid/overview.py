"""A grid's overview as plain data, for JSON."""

from typing import Any

import msgspec

from aurora.protocol.directory import show
from aurora.protocol.messages import Overview


def plain(overview: Overview) -> dict[str, Any]:
    data: dict[str, Any] = msgspec.to_builtins(msgspec.structs.asdict(overview))
    for row, store in zip(data["stores"], overview.stores, strict=True):
        del row["alive"]
        row.update(msgspec.structs.asdict(store.alive), address=show(store.alive.address))
    return data
