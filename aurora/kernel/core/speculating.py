"""Running events ahead of GVT."""

from aurora.kernel.core.calendar import pop
from aurora.kernel.core.committing import note_deed
from aurora.kernel.core.keeping import keep_state, keeping_of
from aurora.kernel.core.language import address, export, inline, native
from aurora.kernel.core.machine import call_pointer, extend, prefetch
from aurora.kernel.core.order import before
from aurora.kernel.core.pending import annihilate, is_cancelled
from aurora.kernel.core.running import due_event, enter, is_unprepared, review, sign, take
from aurora.kernel.core.transfer import free_payload
from aurora.kernel.core.undoing import deed_at, settle_rollbacks, unwind
from aurora.kernel.layout import (
    DEED_SIZE,
    DONE,
    FAILED,
    FULL,
    GENERATION_SHIFT,
    IDLE,
    RUNNING,
    SPENT,
    SPILLED,
    UNDECIDED,
    Deed,
    Event,
    Kernel,
)


@inline
def is_safe(kernel: Kernel, event: Event) -> bool:
    """Whether it is at GVT, where nothing can come before it."""
    return event.time <= kernel.log.gvt_time and event.rank >> GENERATION_SHIFT <= kernel.log.gvt_generation


@native
def begin_deed(kernel: Kernel) -> bool:
    """Log the running event. A state that is dear to save is saved once a round."""
    log = kernel.log
    past, start = log.pasts[kernel.event.target], log.notes_base + log.notes.size
    if past.last >= log.fresh and not keeping_of(kernel).is_light:
        anchor = deed_at(log, past.last).anchor
    elif keep_state(kernel):
        anchor = log.count
    else:
        return False
    extend(log.deeds, DEED_SIZE)
    deed = deed_at(log, log.count)
    deed.event[0] = kernel.event
    deed.previous, deed.anchor, deed.state, deed.is_skipped = past.last, anchor, UNDECIDED, 0
    deed.events = deed.own_events = 0
    deed.start, deed.effects = start, log.notes_base + log.notes.size
    deed.end, past.last, past.time = deed.effects, log.count, deed.event.time
    note_deed(log, deed)
    if deed.event.serial & SPILLED:
        log.outside += deed.event.second
    log.count += 1
    log.undecided += 1
    return True


@native
def run_deed(kernel: Kernel, deed: Deed) -> int:
    """What the handler counts is held in the deed, and the event itself is offset as a window."""
    log, windows, counted, own_events = kernel.log, kernel.windows, kernel.counted, kernel.own_events
    sign(kernel)
    log.is_in_handler = 1
    failed = call_pointer(kernel.entry.function, address(kernel), address(kernel.lp))
    log.is_in_handler = 0
    deed.events = 1 + windows - kernel.windows + kernel.counted - counted
    deed.own_events = kernel.own_events - own_events
    kernel.windows, kernel.counted, kernel.own_events = windows + 1, counted, own_events
    deed.end, deed.digest = log.notes_base + log.notes.size, kernel.lp.digest
    log.executed += 1
    return failed


@inline
def warm(kernel: Kernel) -> None:
    """The log sweeps through the cache, so whatever the next events need has been pushed out."""
    calendar, links, log = kernel.calendar, kernel.links, kernel.log
    if address(calendar.cursor[2]) < address(calendar.end):
        later, soon = calendar.cursor[2].target, calendar.cursor[1].target
        prefetch(address(kernel.where) + 8 * later)
        prefetch(address(log.pasts[later]))
        prefetch(kernel.where[soon])
        prefetch(kernel.where[soon] + kernel.row_reach)
        if address(links.starts):
            prefetch(address(links.starts) + 8 * later)
            prefetch(address(links.sorted) + 4 * links.starts[soon])
            prefetch(address(links.neighbors) + 4 * links.starts[soon])


@native
def run_ahead(kernel: Kernel, budget: int) -> int:
    log, current = kernel.log, kernel.event
    for _ in range(budget):
        if kernel.handled >= kernel.review_at:
            review(kernel)
        event = due_event(kernel)
        if address(event) == 0:
            return DONE
        warm(kernel)
        past = log.pasts[event.target]
        if past.retracted and annihilate(kernel, event):
            free_payload(event)
            pop(kernel.calendar, event)
            continue
        if log.deeds.size + log.notes.size + log.outside > log.room and not is_safe(kernel, event):
            return FULL
        enter(kernel, event)
        if (
            event.time <= past.time
            and past.last >= log.first
            and before(event, deed_at(log, past.last).event)
        ):
            unwind(kernel, current)
            if not settle_rollbacks(kernel):
                return FAILED
            continue
        is_skipped = is_cancelled(kernel, event)
        if not is_skipped and is_unprepared(kernel):
            return is_unprepared(kernel)
        if not begin_deed(kernel):
            return FAILED
        deed, stop = deed_at(log, log.count - 1), kernel.stop
        if is_skipped:
            # Its cancellation may yet be undone, and then it must come back.
            deed.is_skipped = 1
            kernel.cancelled -= 1
            pop(kernel.calendar, event)
            continue
        take(kernel, event)
        failed = run_deed(kernel, deed)
        is_wrong_to_stop = kernel.stop != stop and not is_safe(kernel, current)
        if is_wrong_to_stop:
            kernel.stop = stop
        if failed:
            return FAILED
        if is_wrong_to_stop:
            # It waits at the front of the calendar until GVT reaches it.
            unwind(kernel, current)
            return DONE if settle_rollbacks(kernel) else FAILED
    return SPENT


@export
def speculate(kernel: Kernel, budget: int) -> int:
    kernel.phase = RUNNING
    outcome = run_ahead(kernel, budget) if settle_rollbacks(kernel) else FAILED
    kernel.phase = IDLE
    return outcome


@export
def take_back(kernel: Kernel, is_all: int) -> int:
    """Undo every deed that is not committed, or only the running event's."""
    log = kernel.log
    if not is_all:
        unwind(kernel, kernel.event)
    for number in range(log.first, log.count if is_all else 0):
        if deed_at(log, number).state == UNDECIDED:
            unwind(kernel, deed_at(log, number).event)
    return speculate(kernel, 0)
