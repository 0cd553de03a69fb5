"""Rolling LPs back, each only as far as it must go.

An LP's deeds form a chain through the log. Undoing one puts its event back in the calendar and
retracts its sends, which may undo more. When that has died down, each LP gets back the last state
that was saved, and replays, without effect, any deeds between that and the first one undone.
"""

from aurora.kernel.core.calendar import insert
from aurora.kernel.core.effects import CANCELLED, SENT
from aurora.kernel.core.keeping import revert_state
from aurora.kernel.core.language import address, export, inline, native, pointer_to
from aurora.kernel.core.machine import as_event, as_header, as_words, call_pointer, extend, memcmp
from aurora.kernel.core.order import before
from aurora.kernel.core.pending import condemn, forget, is_tracked, remember
from aurora.kernel.core.running import enter, sign
from aurora.kernel.core.transfer import post_retraction
from aurora.kernel.layout import (
    COUNT_SHIFT,
    DEED_SIZE,
    EVENT_SIZE,
    LOGGING,
    REPLAYING,
    UNDONE,
    Deed,
    Event,
    Kernel,
    Log,
)

as_deed = pointer_to(Deed)


@inline
def deed_at(log: Log, number: int) -> Deed:
    return as_deed(log.deeds.data + (number - log.deeds_base) * DEED_SIZE)


@inline
def note_at(log: Log, offset: int) -> int:
    return log.notes.data + offset - log.notes_base


@native
def undo(kernel: Kernel, deed: Deed) -> None:
    log, lp = kernel.log, deed.event.target
    # A handler may cancel what it has just sent, so its cancels are undone first.
    for what in (CANCELLED, SENT):
        at, end = note_at(log, deed.effects), note_at(log, deed.end)
        while at < end:
            entry, stub = as_words(at), as_event(at + 8)
            at += 8 + (entry[0] >> 8)
            if entry[0] & 0xFF != what:
                continue
            if what == CANCELLED:
                if entry[2]:
                    remember(kernel, lp, entry[1])
                    kernel.cancelled -= 1
            elif address(kernel.routes) and kernel.routes[stub.target] >= 0:
                post_retraction(kernel.outboxes[kernel.routes[stub.target]], stub)
            else:
                as_event(extend(log.retractions, EVENT_SIZE))[0] = stub
                if is_tracked(kernel, stub):
                    forget(kernel, lp, stub.serial >> COUNT_SHIFT)
    if deed.is_skipped:
        kernel.cancelled += 1
    elif is_tracked(kernel, deed.event):
        remember(kernel, lp, deed.event.serial >> COUNT_SHIFT)
    insert(kernel.calendar, deed.event)
    deed.state = UNDONE
    log.undecided -= 1
    log.undone += 1 - deed.is_skipped


@native
def unwind(kernel: Kernel, mark: Event) -> bool:
    """Undo the deeds of an event's target that are not before it. Whether there were any."""
    log, has_undone = kernel.log, False
    past = log.pasts[mark.target]
    while past.last >= log.first and not before(deed_at(log, past.last).event, mark):
        if past.undone_from == 0:
            as_words(extend(log.unwound, 8))[0] = mark.target
        deed, past.undone_from, has_undone = deed_at(log, past.last), past.last, True
        past.last = deed.previous
        undo(kernel, deed)
    return has_undone


@native
def replay(kernel: Kernel, deed: Deed) -> bool:
    """Whether the handler has done just what it did before."""
    log, start = kernel.log, kernel.log.notes.size
    log.replay_distance, log.replay_end = start - (deed.effects - log.notes_base), deed.end - log.notes_base
    counters = kernel.windows, kernel.counted, kernel.own_events
    enter(kernel, deed.event)
    sign(kernel)
    if call_pointer(kernel.entry.function, address(kernel), address(kernel.lp)):
        return False
    kernel.windows, kernel.counted, kernel.own_events = counters
    size, log.notes.size = log.notes.size - start, start
    is_alike = size == deed.end - deed.effects and kernel.lp.digest == deed.digest
    return is_alike and memcmp(log.notes.data + start, note_at(log, deed.effects), size) == 0


@native
def restore(kernel: Kernel, lp: int) -> bool:
    log, past = kernel.log, kernel.log.pasts[lp]
    number, past.undone_from = past.undone_from, 0
    log.reverting = deed_at(log, number).anchor
    log.replays.size = 0
    while number != log.reverting:
        number = deed_at(log, number).previous
        as_words(extend(log.replays, 8))[0] = number
    kernel.event.target, kernel.lp = lp, as_header(kernel.where[lp])
    if not revert_state(kernel, note_at(log, deed_at(log, number).start)):
        return False
    for i in range(log.replays.size // 8 - 1, -1, -1):
        deed = deed_at(log, as_words(log.replays.data)[i])
        if not (deed.is_skipped or replay(kernel, deed)):
            return False
    return True


@export
def settle_rollbacks(kernel: Kernel) -> bool:
    """Carry out all retractions, and restore the LPs. If that fails, the mode stays REPLAYING."""
    log = kernel.log
    while log.retractions.size:
        log.retractions.size -= EVENT_SIZE
        # A copy, since more retractions will be written over it.
        stub = kernel.draft
        stub[0] = as_event(log.retractions.data + log.retractions.size)
        condemn(kernel, stub)
        if unwind(kernel, stub) and stub.sender != stub.target:
            log.cascades += 1
    kernel.mode = REPLAYING
    for i in range(log.unwound.size // 8):
        if not restore(kernel, as_words(log.unwound.data)[i]):
            return False
    kernel.mode, log.unwound.size = LOGGING, 0
    return True
