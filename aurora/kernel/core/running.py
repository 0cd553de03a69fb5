"""The event loop. It reaches every handler, compiled or plain, through a function pointer."""

from aurora.kernel.core.calendar import LAST_TICK, front, occupancy, pop, renumber
from aurora.kernel.core.draws import seed_stream
from aurora.kernel.core.language import address, export, inline, native, seldom
from aurora.kernel.core.machine import (
    INFINITY,
    as_event,
    as_header,
    bits_of,
    call_pointer,
    mix,
    plus,
    prefetch,
    times,
)
from aurora.kernel.core.pending import forget, is_cancelled, is_tracked
from aurora.kernel.core.transfer import free_payload
from aurora.kernel.layout import (
    COUNT_SHIFT,
    DONE,
    EVENT_SIZE,
    FAILED,
    FINISH,
    FINISHING,
    IDLE,
    KIND_MASK,
    NEEDS_HANDLER,
    NEEDS_TRACE,
    RUNNING,
    SPENT,
    Event,
    Kernel,
)
from aurora.kernel.structs import I32, Ptr

# With fewer LPs than this, their rows stay in the cache by themselves.
PREFETCH_FROM = 4096


@export
def seed_streams(kernel: Kernel, ids: Ptr[I32], count: int, seed_low: int, seed_high: int) -> None:
    for i in range(count):
        seed_stream(as_header(kernel.where[ids[i]]), ids[i], seed_low, seed_high)


@export
def visit(kernel: Kernel, ids: Ptr[I32], end: int, hook: int) -> int:
    """Run on_start or on_finish of the LPs from `kernel.visited` up to `end`."""
    kernel.phase = FINISHING if hook == FINISH else RUNNING
    outcome = DONE
    while kernel.visited < end and outcome == DONE:
        kernel.event.target = ids[kernel.visited]
        kernel.visited += 1
        lp = kernel.lp = as_header(kernel.where[kernel.event.target])
        entry = kernel.entry = kernel.entries[hook * kernel.sorts + (lp.sort >> 1)]
        if entry.function and call_pointer(entry.function, address(kernel), address(lp)):
            outcome = FAILED
    kernel.phase = IDLE
    return outcome


@seldom
def review(kernel: Kernel) -> None:
    """Fit the width of the buckets to the recent rate of events, seldom enough to cost little."""
    calendar, now = kernel.calendar, kernel.event.time
    elapsed = now - kernel.reviewed_time
    if elapsed > 0.0:
        ticks_per_time = (kernel.handled - kernel.reviewed) / elapsed / occupancy(calendar)
        if not 0.5 < ticks_per_time / calendar.ticks_per_time < 2.0 or calendar.opened > LAST_TICK >> 1:
            renumber(calendar, now, ticks_per_time)
        kernel.reviewed, kernel.reviewed_time = kernel.handled, now
    kernel.review_at = kernel.handled + min(2 * calendar.count + 4096, 4 * kernel.handled + 256)


@inline
def due_event(kernel: Kernel) -> Event:
    """The earliest event, or null if it is not before the horizon."""
    event = front(kernel.calendar, kernel.horizon_time)
    if address(event) == 0 or event.time < kernel.horizon_time:
        return event
    return event if event.time == kernel.horizon_time and event.rank < kernel.horizon_rank else as_event(0)


@inline
def next_event(kernel: Kernel) -> Event:
    """As `due_event`, dropping those that are cancelled."""
    while True:
        event = due_event(kernel)
        if address(event) == 0 or not is_cancelled(kernel, event):
            return event
        kernel.cancelled -= 1
        free_payload(event)
        pop(kernel.calendar, event)


@inline
def enter(kernel: Kernel, event: Event) -> None:
    """Make it the running event."""
    kernel.event[0] = event
    lp = kernel.lp = as_header(kernel.where[event.target])
    kernel.entry = kernel.entries[(event.serial & KIND_MASK) * kernel.sorts + (lp.sort >> 1)]


@inline
def is_unprepared(kernel: Kernel) -> int:
    """What the engine must do before the running event's handler can be called, or 0."""
    if kernel.event.serial & KIND_MASK >= kernel.kinds or kernel.entry.function == 0:
        return NEEDS_HANDLER
    return NEEDS_TRACE if kernel.lp.sort & 1 and kernel.traced != kernel.handled else 0


@inline
def sign(kernel: Kernel) -> None:
    """Add the running event's key to its LP's digest."""
    event, lp = kernel.event, kernel.lp
    rest = plus(times(event.rank, 0x1F83D9ABFB41BD6B), times(event.sender, 0x5BE0CD19137E2179))
    lp.digest = mix(mix(lp.digest, bits_of(event.time)), plus(rest, event.serial >> COUNT_SHIFT))


@inline
def take(kernel: Kernel, event: Event) -> None:
    if is_tracked(kernel, event):
        forget(kernel, event.target, event.serial >> COUNT_SHIFT)
    pop(kernel.calendar, event)
    kernel.handled += 1


@export
def next_time(kernel: Kernel) -> float:
    """The time of the event that would run next, or infinity."""
    event = next_event(kernel)
    return event.time if address(event) else INFINITY


@native
def run_events(kernel: Kernel, budget: int) -> int:
    calendar, current = kernel.calendar, kernel.event
    for _ in range(budget):
        if kernel.handled >= kernel.review_at:
            review(kernel)
        event = next_event(kernel)
        if address(event) == 0:
            return DONE
        if kernel.size > PREFETCH_FROM and address(calendar.cursor) + 16 * EVENT_SIZE < address(calendar.end):
            prefetch(address(kernel.where) + 8 * calendar.cursor[16].target)
            row = kernel.where[calendar.cursor[8].target]
            prefetch(row)
            prefetch(row + (kernel.row_reach >> 1))
            prefetch(row + kernel.row_reach)
        elif address(calendar.cursor[2]) < address(calendar.end):
            row = kernel.where[calendar.cursor[2].target]
            prefetch(row)
            prefetch(row + kernel.row_reach)

        enter(kernel, event)
        if is_unprepared(kernel):
            return is_unprepared(kernel)
        sign(kernel)
        take(kernel, event)
        failed = call_pointer(kernel.entry.function, address(kernel), address(kernel.lp))
        free_payload(current)
        if failed:
            return FAILED
    return SPENT


@export
def advance(kernel: Kernel, budget: int) -> int:
    """Handle up to `budget` events before the horizon, and say why it stopped."""
    kernel.phase = RUNNING
    outcome = run_events(kernel, budget)
    kernel.phase = IDLE
    return outcome
