"""Noticing a break between a client and a store. The master hears both, so only the client can."""

from aurora.protocol.core import Ask, Sleep, Steps
from aurora.protocol.directory import show
from aurora.protocol.messages import Ping

# Counted in tries, since a long handler makes any one of them late. Later ones may queue behind uploads.
PROBE_SECONDS, FIRST_PROBES, LATER_PROBES = 2.0, 4, 30


class CutOff(Exception):
    pass


def probe(store: str) -> Steps[None]:
    tries = FIRST_PROBES
    while tries:
        if (yield Ask(store, Ping(), PROBE_SECONDS, PROBE_SECONDS)) is None:
            tries -= 1
        else:
            tries = LATER_PROBES
            yield Sleep(PROBE_SECONDS)
    raise CutOff(f"cannot reach the store at {show(store)}")
