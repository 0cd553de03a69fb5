"""Events leaving and entering the calendar in bulk: exchanges, snapshots and purges."""

from aurora.kernel.core.calendar import close_calendar, drain, events_of, insert, recycle
from aurora.kernel.core.language import address, apart, export, native
from aurora.kernel.core.machine import as_event, extend, free, memcpy, resize
from aurora.kernel.core.pending import annihilate, is_cancelled, is_tracked, remember
from aurora.kernel.layout import COUNT_SHIFT, EVENT_SIZE, KIND_MASK, OUTSIDE, SPILLED, Event, Kernel, Outbox
from aurora.kernel.structs import I32, Ptr

# What a sweep does with each event that has not been cancelled.
KEEP, TRACK, COPY, DISCARD = range(4)


@native
def padded(size: int) -> int:
    return (size + 7) & ~7


@native
def own_payload(event: Event) -> None:
    """Replace a pointer to someone else's spilled payload by a copy."""
    if event.serial & SPILLED:
        event.first = memcpy(resize(0, event.second), event.first, event.second)


@native
def free_payload(event: Event) -> None:
    if event.serial & SPILLED:
        free(event.first)


@native
def lower(outbox: Outbox, event: Event) -> None:
    if event.time < outbox.time or (event.time == outbox.time and event.rank < outbox.rank):
        outbox.time, outbox.rank = event.time, event.rank


@native
def post_retraction(outbox: Outbox, stub: Event) -> None:
    """It travels as an event with its target's bits flipped, and no spilled payload."""
    lower(outbox, stub)
    copy = as_event(extend(outbox.events, EVENT_SIZE))
    copy[0] = stub
    copy.target = ~stub.target


@native
def post(outbox: Outbox, event: Event) -> None:
    lower(outbox, event)
    spill = event.second if event.serial & SPILLED else 0
    copy = as_event(extend(outbox.events, EVENT_SIZE + padded(spill)))
    if spill:
        # Neither an address nor stale padding may leave the process.
        as_event(address(copy) + padded(spill)).second = 0
        memcpy(address(copy[1]), event.first, spill)
    copy[0] = event
    if spill:
        copy.first = 0


@apart
def sweep(kernel: Kernel, action: int, outboxes: Outbox, outbox_of: Ptr[I32]) -> None:
    """Pass over all pending events, dropping the cancelled and the retracted ones."""
    chunk = drain(kernel.calendar)
    while address(chunk):
        for i in range(chunk.count):
            event = events_of(chunk)[i]
            is_retracted = kernel.log.retracted.count != 0 and annihilate(kernel, event)
            if action == DISCARD or is_retracted or is_cancelled(kernel, event):
                free_payload(event)
                continue
            if action == TRACK and event.sender == event.target:
                remember(kernel, event.target, event.serial >> COUNT_SHIFT)
            elif action == COPY:
                post(outboxes[outbox_of[event.target]], event)
            insert(kernel.calendar, event)
        chunk = recycle(kernel.calendar, chunk)
    kernel.cancelled = 0


@export
def purge(kernel: Kernel) -> None:
    sweep(kernel, KEEP, kernel.outboxes, kernel.links.sorted)


@export
def copy_events(kernel: Kernel, outboxes: Outbox, outbox_of: Ptr[I32]) -> None:
    sweep(kernel, COPY, outboxes, outbox_of)


@export
def take_events(kernel: Kernel, data: int, size: int, kinds: Ptr[int], kind_count: int) -> bool:
    """Schedule the contents of an outbox, whose kinds are indexes into `kinds`. False if malformed."""
    event = kernel.draft
    at = data
    while at + EVENT_SIZE <= data + size:
        event[0] = as_event(at)
        at += EVENT_SIZE
        kind, is_retraction = event.serial & KIND_MASK, event.target < 0
        if is_retraction:
            event.target = ~event.target
        if kind >= kind_count or not 0 <= event.target < kernel.size:
            return False
        # Events from outside go to every lease.
        is_here = kernel.where[event.target] != 0
        if not is_here and (is_retraction or event.sender != OUTSIDE):
            return False
        event.serial = event.serial >> COUNT_SHIFT << COUNT_SHIFT | kinds[kind]
        if is_retraction:
            as_event(extend(kernel.log.retractions, EVENT_SIZE))[0] = event
            continue
        if event.serial & SPILLED:
            if not 0 < event.second <= data + size - at:
                return False
            event.first = at
            at += padded(event.second)
        if not is_here:
            continue
        own_payload(event)
        insert(kernel.calendar, event)
        if is_tracked(kernel, event):
            remember(kernel, event.target, event.serial >> COUNT_SHIFT)
    return at == data + size


@export
def discard_events(kernel: Kernel) -> None:
    sweep(kernel, DISCARD, kernel.outboxes, kernel.links.sorted)
    close_calendar(kernel.calendar)
    free(address(kernel.recent))
    free(kernel.older.data)
    free(kernel.log.retracted.data)
