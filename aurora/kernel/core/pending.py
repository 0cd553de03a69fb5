"""Events that stay in the calendar but must not run: those cancelled, and those retracted.

A cancelled event is known by its absence from the sends to self that are still to run: a word of
bits for each LP's latest sends, and a table for the few that outlast those. A retracted
one is known by its contents, since its sender may have used its key again for another.
"""

from aurora.kernel.core.language import address, apart, inline, native, pointer_to, seldom
from aurora.kernel.core.machine import (
    as_words,
    below,
    bit_length,
    bits_of,
    memcpy,
    memset,
    mix,
    resize,
    rotate,
)
from aurora.kernel.core.pairs import add_pair, grow_pairs, has_pair, remove_pair
from aurora.kernel.layout import COUNT_SHIFT, RECENT_SIZE, SPILLED, Event, Kernel, Recent

as_recent = pointer_to(Recent)


@seldom
def begin_tracking(kernel: Kernel) -> None:
    size = kernel.size * RECENT_SIZE
    kernel.recent = as_recent(memset(resize(0, size), 0, size))
    grow_pairs(kernel.older)


@inline
def is_tracked(kernel: Kernel, event: Event) -> bool:
    return address(kernel.recent) != 0 and event.sender == event.target


@apart
def age_out(kernel: Kernel, lp: int, steps: int) -> None:
    """Move the sends that would fall off an LP's bits in so many steps to the table."""
    recent = kernel.recent[lp]
    while bit_length(recent.bits) > max(64 - steps, 0):
        age = bit_length(recent.bits) - 1
        add_pair(kernel.older, lp + 1, recent.newest - age)
        recent.bits ^= rotate(1, age)


@inline
def remember(kernel: Kernel, lp: int, count: int) -> None:
    recent = kernel.recent[lp]
    steps = max(count - recent.newest, 0)
    if bit_length(recent.bits) + steps > 64:
        age_out(kernel, lp, steps)
    recent.newest, recent.bits = recent.newest + steps, rotate(recent.bits, steps)
    if recent.newest - count < 64:
        recent.bits |= rotate(1, recent.newest - count)
    else:
        add_pair(kernel.older, lp + 1, count)


@inline
def forget(kernel: Kernel, lp: int, count: int) -> bool:
    recent = kernel.recent[lp]
    if not below(recent.newest - count, 64):
        return remove_pair(kernel.older, lp + 1, count)
    bit = recent.bits & rotate(1, recent.newest - count)
    recent.bits ^= bit
    return bit != 0


@inline
def is_cancelled(kernel: Kernel, event: Event) -> bool:
    if kernel.cancelled == 0 or event.sender != event.target:
        return False
    recent, count = kernel.recent[event.target], event.serial >> COUNT_SHIFT
    if below(recent.newest - count, 64):
        return recent.bits & rotate(1, recent.newest - count) == 0
    return not has_pair(kernel.older, event.target + 1, count)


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


@apart
def annihilate(kernel: Kernel, event: Event) -> bool:
    """Whether the event has been retracted, in which case that is now done with."""
    past = kernel.log.pasts[event.target]
    if past.retracted and remove_pair(
        kernel.log.retracted, key_hash(event), body_hash(event, gist(kernel, event))
    ):
        past.retracted -= 1
        return True
    return False
