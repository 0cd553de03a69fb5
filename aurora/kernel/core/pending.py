"""Events that stay in the calendar but must not run: those cancelled, and those retracted.

A cancelled event is known by its absence from the sends to self that are still to run. A retracted
one is known by its contents, since its sender may have used its key again for another.
"""

from aurora.kernel.core.language import address, native
from aurora.kernel.core.machine import apart, as_words, bits_of, memcpy, mix
from aurora.kernel.core.pairs import add_pair, find, pair_at, remove_pair
from aurora.kernel.layout import COUNT_SHIFT, SPILLED, Event, Kernel


@native
def remember(kernel: Kernel, lp: int, count: int) -> None:
    add_pair(kernel.pending, lp + 1, count)


@native
def forget(kernel: Kernel, lp: int, count: int) -> bool:
    return remove_pair(kernel.pending, lp + 1, count)


@native
def is_cancelled(kernel: Kernel, event: Event) -> bool:
    if kernel.cancelled == 0 or event.sender != event.target:
        return False
    pending = kernel.pending
    return pair_at(pending, find(pending, event.target + 1, event.serial >> COUNT_SHIFT))[0] == 0


@native
def gist(kernel: Kernel, event: Event) -> int:
    """What a stub of the event has for `first`: the same, or a hash of a spilled payload."""
    if not event.serial & SPILLED:
        return event.first
    digest, whole = 0, event.second >> 3
    for i in range(whole):
        digest = mix(digest, as_words(event.first)[i])
    tail = as_words(address(kernel.log))
    tail[0] = 0
    memcpy(address(tail), event.first + 8 * whole, event.second & 7)
    return mix(digest, tail[0])


@native
def key_hash(event: Event) -> int:
    return mix(mix(mix(mix(event.sender, 1), event.serial), bits_of(event.time)), event.rank) | 1


@native
def body_hash(event: Event, first: int) -> int:
    return mix(mix(mix(event.target, 1), first), event.second)


@native
def condemn(kernel: Kernel, stub: Event) -> None:
    kernel.log.pasts[stub.target].retracted += 1
    add_pair(kernel.log.retracted, key_hash(stub), body_hash(stub, stub.first))


@native
def annihilate(kernel: Kernel, event: Event) -> bool:
    """Whether the event has been retracted, in which case that is now done with."""
    apart()
    past = kernel.log.pasts[event.target]
    if past.retracted and remove_pair(
        kernel.log.retracted, key_hash(event), body_hash(event, gist(kernel, event))
    ):
        past.retracted -= 1
        return True
    return False
