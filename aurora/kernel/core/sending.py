"""The rules of sending and cancelling, for compiled and plain classes alike."""

from aurora.kernel.core.calendar import accept
from aurora.kernel.core.effects import earlier_outcome, note_cancel, note_send
from aurora.kernel.core.language import address, apart, export, inline, native
from aurora.kernel.core.machine import below
from aurora.kernel.core.pending import begin_tracking, forget, is_tracked, remember
from aurora.kernel.core.rules import broken
from aurora.kernel.core.transfer import TRACK, own_payload, post, purge, sweep
from aurora.kernel.layout import (
    COUNT_SHIFT,
    FINISHING,
    GENERATION_SHIFT,
    LAST_RANK,
    MOST_GENERATIONS,
    MUTED,
    PRIORITY_BIAS,
    REPLAYING,
    SPILLED,
    Kernel,
    Rule,
)


@native
def link_lookahead(kernel: Kernel, to: int) -> float:
    """The least lookahead of the running LP's links to `to`, or -1 if it has none."""
    links = kernel.links
    low, end = links.starts[kernel.event.target], links.starts[kernel.event.target + 1]
    count = end - low
    while count > 1:
        half = count >> 1
        low += half if links.sorted[low + half - 1] < to else 0
        count -= half
    if low == end or links.sorted[low] != to:
        return -1.0
    return links.lookaheads[low] if address(links.lookaheads) else kernel.lookahead


@inline
def is_elsewhere(kernel: Kernel, lp: int) -> bool:
    return address(kernel.routes) != 0 and kernel.routes[lp] >= 0


@apart
def dispatch(kernel: Kernel, handle: int) -> int:
    """The rest of a send that needs more than a place in the calendar. Returns the handle."""
    event = kernel.calendar.vacancy
    if kernel.mode and not note_send(kernel, event):
        return handle
    if is_elsewhere(kernel, event.target):
        post(kernel.outboxes[kernel.routes[event.target]], event)
        return handle
    own_payload(event)
    if is_tracked(kernel, event):
        remember(kernel, event.target, event.serial >> COUNT_SHIFT)
    accept(kernel.calendar, event.time)
    return handle


@inline
def schedule(
    kernel: Kernel, to: int, when: float, is_delay: bool, priority: int, kind: int, first: int, second: int
) -> int:
    now, sender = kernel.event.time, kernel.event.target
    if kernel.phase >= FINISHING:
        return 0 if kernel.phase == MUTED else broken(kernel, Rule.SEND_AT_FINISH, to, 0.0, 0.0)
    if not below(to, kernel.size):
        return broken(kernel, Rule.UNKNOWN_RECEIVER, to, 0.0, kernel.size)
    least = 0.0 if to == sender else kernel.lookahead
    if address(kernel.links.starts) and to != sender:
        least = link_lookahead(kernel, to)
        if least < 0.0:
            return broken(kernel, Rule.NO_LINK, to, 0.0, 0.0)
    if is_delay and not when >= least:
        return broken(kernel, Rule.SHORT_DELAY, to, when, least)
    if not is_delay and not when >= now + least:
        return broken(kernel, Rule.EARLY_TIME, to, when, now + least)
    if not -PRIORITY_BIAS <= priority < PRIORITY_BIAS:
        return broken(kernel, Rule.WIDE_PRIORITY, priority, 0.0, 0.0)

    # Adding zero turns -0.0, which would sort and hash apart from 0.0, into 0.0.
    time = when + (now if is_delay else 0.0)
    generation = (kernel.event.rank >> GENERATION_SHIFT) + 1 if time == now else 0
    if generation > MOST_GENERATIONS:
        return broken(kernel, Rule.ENDLESS_INSTANT, to, kernel.event.sender, 0.0)
    count = kernel.lp.sends
    kernel.lp.sends = count + 1
    event, handle = kernel.calendar.vacancy, 2 * count + 2 + (to != sender)
    event.time, event.rank = time, generation << GENERATION_SHIFT | priority + PRIORITY_BIAS
    event.sender, event.target, event.serial = sender, to, count << COUNT_SHIFT | kind
    event.first, event.second = first, second
    if kernel.mode | kind & SPILLED | address(kernel.recent) or is_elsewhere(kernel, to):
        return dispatch(kernel, handle)
    accept(kernel.calendar, time)
    return handle


@export
def send(kernel: Kernel, to: int, delay: float, priority: int, kind: int, first: int, second: int) -> int:
    return schedule(kernel, to, delay, True, priority, kind, first, second)


@export
def send_at(kernel: Kernel, to: int, time: float, priority: int, kind: int, first: int, second: int) -> int:
    return schedule(kernel, to, time, False, priority, kind, first, second)


@export
def cancel(kernel: Kernel, handle: int) -> int:
    if handle == 0 or kernel.phase == MUTED:
        return 0
    count = (handle >> 1) - 1
    if handle & 1 or not 0 <= count < kernel.lp.sends:
        return broken(kernel, Rule.FOREIGN_HANDLE, handle, 0.0, 0.0)
    if kernel.mode == REPLAYING:
        return note_cancel(kernel, count, earlier_outcome(kernel))
    if address(kernel.recent) == 0:
        begin_tracking(kernel)
        sweep(kernel, TRACK, kernel.outboxes, kernel.links.sorted)
    outcome = int(forget(kernel, kernel.event.target, count))
    kernel.cancelled += outcome
    if kernel.mode:
        return note_cancel(kernel, count, outcome)
    # Timeouts that are always withdrawn would otherwise pile up until their time came.
    if 2 * kernel.cancelled > kernel.calendar.count + 4096:
        purge(kernel)
    return outcome


@export
def stop(kernel: Kernel) -> int:
    if kernel.phase == MUTED:
        return 0
    kernel.stop = kernel.event.time
    if kernel.stop < kernel.horizon_time:
        kernel.horizon_time, kernel.horizon_rank = kernel.stop, LAST_RANK
    return 0
