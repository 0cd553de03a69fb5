"""The set of sends to self that may still be cancelled: (LP, send count) pairs in open addressing.

A cancelled event stays in the calendar, and is known there by its absence from this set.
"""

from aurora.kernel.core.language import native
from aurora.kernel.core.machine import apart, as_words, free, memset, mix, reserve
from aurora.kernel.layout import COUNT_SHIFT, Event, Kernel
from aurora.kernel.structs import Ptr

PAIR = 16


@native
def home(kernel: Kernel, tag: int, count: int) -> int:
    return mix(mix(0, tag), count) & (kernel.pending.size // PAIR - 1)


@native
def pair_at(kernel: Kernel, index: int) -> Ptr[int]:
    return as_words(kernel.pending.data + index * PAIR)


@native
def find(kernel: Kernel, lp: int, count: int) -> int:
    """The index of the pair, or of the empty place where it would go. A tag of 0 means empty."""
    index = home(kernel, lp + 1, count)
    while True:
        pair = pair_at(kernel, index)
        if pair[0] == 0 or (pair[0] == lp + 1 and pair[1] == count):
            return index
        index = (index + 1) & (kernel.pending.size // PAIR - 1)


@native
def grow_pending(kernel: Kernel) -> None:
    old, old_size = kernel.pending.data, kernel.pending.size
    size = max(2 * old_size, 64 * PAIR)
    kernel.pending.data, kernel.pending.capacity, kernel.pending.size = 0, 0, size
    memset(reserve(kernel.pending, size), 0, size)
    for at in range(old, old + old_size, PAIR):
        tag, count = as_words(at)[0], as_words(at)[1]
        if tag:
            pair = pair_at(kernel, find(kernel, tag - 1, count))
            pair[0], pair[1] = tag, count
    free(old)


@native
def remember(kernel: Kernel, lp: int, count: int) -> None:
    apart()
    kernel.pending_count += 1
    if 2 * PAIR * kernel.pending_count > kernel.pending.size:
        grow_pending(kernel)
    pair = pair_at(kernel, find(kernel, lp, count))
    pair[0], pair[1] = lp + 1, count


@native
def forget(kernel: Kernel, lp: int, count: int) -> bool:
    """Remove a pair if it is there, and close the gap in its run of probes."""
    apart()
    gap = index = find(kernel, lp, count)
    if pair_at(kernel, gap)[0] == 0:
        return False
    mask = kernel.pending.size // PAIR - 1
    while True:
        index = (index + 1) & mask
        pair = pair_at(kernel, index)
        if pair[0] == 0:
            break
        if (index - home(kernel, pair[0], pair[1])) & mask >= (index - gap) & mask:
            pair_at(kernel, gap)[0], pair_at(kernel, gap)[1] = pair[0], pair[1]
            gap = index
    pair_at(kernel, gap)[0] = 0
    kernel.pending_count -= 1
    return True


@native
def is_cancelled(kernel: Kernel, event: Event) -> bool:
    if kernel.cancelled == 0 or event.sender != event.target:
        return False
    return pair_at(kernel, find(kernel, event.target, event.serial >> COUNT_SHIFT))[0] == 0
