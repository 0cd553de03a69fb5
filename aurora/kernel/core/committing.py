"""Giving deeds their effect once GVT has passed them, and freeing the log."""

from aurora.kernel.core.effects import LEVELLED, RECORDED, TALLIED
from aurora.kernel.core.language import address, export, inline, native, pointer_to
from aurora.kernel.core.machine import INFINITY, as_words, extend, from_bits, memcpy, memmove
from aurora.kernel.core.observing import level, room_for_row, tally
from aurora.kernel.core.transfer import free_payload
from aurora.kernel.core.undoing import deed_at, note_at
from aurora.kernel.layout import (
    COMMITTED,
    DEED_SIZE,
    GENERATION_SHIFT,
    PAGE_DEEDS,
    PAGE_SIZE,
    UNDECIDED,
    UNDONE,
    Deed,
    Kernel,
    Log,
    Page,
)

as_page = pointer_to(Page)


@inline
def note_deed(log: Log, deed: Deed) -> None:
    """Add the newest to its page."""
    if (log.count - log.deeds_base) & (PAGE_DEEDS - 1) == 0:
        page = as_page(extend(log.pages, PAGE_SIZE))
        page.earliest, page.anchor = INFINITY, deed.anchor
    page = as_page(log.pages.data + log.pages.size - PAGE_SIZE)
    page.earliest, page.anchor = min(page.earliest, deed.event.time), min(page.anchor, deed.anchor)


@native
def carry_out(kernel: Kernel, deed: Deed) -> None:
    log = kernel.log
    kernel.event.time, kernel.event.target = deed.event.time, deed.event.target
    at, end = note_at(log, deed.effects), note_at(log, deed.end)
    while at < end:
        entry = as_words(at)
        what, size = entry[0] & 0xFF, entry[0] >> 8
        if what == TALLIED:
            tally(kernel, entry[1], from_bits(entry[2]))
        elif what == LEVELLED:
            level(kernel, entry[1], from_bits(entry[2]))
        elif what == RECORDED:
            memcpy(room_for_row(kernel, entry[1], size - 8), at + 16, size - 8)
        at += 8 + size
    kernel.counted += deed.events
    kernel.own_events += deed.own_events
    if not deed.is_skipped:
        log.reached = max(log.reached, deed.event.time)


@export
def commit(kernel: Kernel, time: float, generation: int) -> float:
    """Commit the deeds before a moment, and return a time that no deed left precedes.

    With a time of minus infinity, commit those before GVT that were cancelled, and no others.
    """
    log, earliest, is_all = kernel.log, INFINITY, time > -INFINITY
    if not is_all:
        time, generation = log.gvt_time, log.gvt_generation
    log.needed = log.count
    for index in range(log.pages.size // PAGE_SIZE):
        page, start = as_page(log.pages.data)[index], log.deeds_base + index * PAGE_DEEDS
        if page.earliest <= time and page.earliest < INFINITY:
            page.earliest, page.anchor = INFINITY, log.count
            for number in range(start, min(start + PAGE_DEEDS, log.count)):
                deed = deed_at(log, number)
                if deed.state != UNDECIDED:
                    continue
                event = deed.event
                is_past = event.time < time or (
                    event.time == time and event.rank >> GENERATION_SHIFT < generation
                )
                if is_past and (is_all or deed.is_skipped):
                    carry_out(kernel, deed)
                    deed.state = COMMITTED
                    log.undecided -= 1
                else:
                    page.earliest, page.anchor = min(page.earliest, event.time), min(page.anchor, deed.anchor)
        if page.earliest < INFINITY:
            earliest, log.needed = min(earliest, page.earliest), min(log.needed, page.anchor)
    return earliest


@export
def trim(kernel: Kernel) -> None:
    """Free the deeds before `needed`, which no rollback can reach."""
    log = kernel.log
    for number in range(log.first, log.needed):
        if deed_at(log, number).state != UNDONE:
            free_payload(deed_at(log, number).event)
    log.first, log.fresh = max(log.first, log.needed), log.count
    pages = (log.first - log.deeds_base) // PAGE_DEEDS
    base = log.deeds_base + pages * PAGE_DEEDS
    if pages and base - log.deeds_base >= log.count - base:
        start = deed_at(log, base).start if base < log.count else log.notes_base + log.notes.size
        log.notes.size -= start - log.notes_base
        memmove(log.notes.data, note_at(log, start), log.notes.size)
        log.deeds.size = (log.count - base) * DEED_SIZE
        memmove(log.deeds.data, address(deed_at(log, base)), log.deeds.size)
        log.pages.size -= pages * PAGE_SIZE
        memmove(log.pages.data, log.pages.data + pages * PAGE_SIZE, log.pages.size)
        log.deeds_base, log.notes_base = base, start
