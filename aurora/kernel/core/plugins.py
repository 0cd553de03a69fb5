"""The client of PDES plugins, Python and native alike. A window is one event of the kernel."""

from aurora.kernel.core.boxing import plain_handler
from aurora.kernel.core.language import address, export, native, pointer_to
from aurora.kernel.core.machine import (
    INFINITY,
    as_words,
    bits_of,
    call_pointer,
    extend,
    from_bits,
    memcpy,
    shift_down,
)
from aurora.kernel.core.rules import broken
from aurora.kernel.core.sending import cancel, send_at
from aurora.kernel.layout import (
    HEADER_SIZE,
    INLINE_BYTES,
    KIND_MASK,
    LONG_MESSAGE,
    MOST_RERUNS,
    MUTED,
    OWN_EVENT,
    SHORT_MESSAGE,
    SPILLED,
    STATE_OFFSET,
    Agenda,
    Kernel,
    Rule,
)

as_agenda = pointer_to(Agenda)


@native
def agenda_of(kernel: Kernel) -> Agenda:
    return as_agenda(address(kernel.lp) + HEADER_SIZE)


@export
def running_unit(kernel: Kernel) -> int:
    return kernel.event.target


@export
def now(kernel: Kernel) -> float:
    return kernel.event.time


@export
def window_end(kernel: Kernel) -> float:
    time = kernel.event.time
    return from_bits(bits_of(time) + (1 if time >= 0.0 else -1))


@export
def can_run(kernel: Kernel) -> bool:
    window = kernel.window
    if window.is_ended or kernel.rule:
        return False
    return window.has_message != 0 or (window.is_own != 0 and agenda_of(kernel).reported <= kernel.event.time)


@export
def end_run(kernel: Kernel) -> None:
    kernel.window.is_ended = 1


@export
def has_message(kernel: Kernel) -> bool:
    return kernel.window.has_message != 0


@export
def take_message(kernel: Kernel) -> int:
    """The address of `kernel.window.message`, which is empty if there was none to take."""
    event, message = kernel.event, kernel.window.message
    message.time, message.sender = event.time, event.sender
    message.data, message.size = address(event) + 32, 0
    if not kernel.window.has_message:
        broken(kernel, Rule.NO_MESSAGE, 0, 0.0, 0.0)
    elif event.serial & SPILLED:
        message.data, message.size = event.first, event.second
    else:
        message.size = shift_down(event.second, 56)
    kernel.window.has_message = 0
    return address(message)


@export
def set_sim_time(kernel: Kernel, time: float) -> None:
    if time != kernel.event.time:
        broken(kernel, Rule.OUTSIDE_WINDOW, 0, time, kernel.event.time)


@export
def set_next_event_time(kernel: Kernel, time: float) -> None:
    if time >= kernel.event.time:
        agenda_of(kernel).reported = time
        kernel.window.has_reported = kernel.window.has_progressed = 1
    else:
        broken(kernel, Rule.PAST_EVENT, 0, time, kernel.event.time)


@export
def inc_event_counter(kernel: Kernel, n: int) -> None:
    if n < 0:
        broken(kernel, Rule.NEGATIVE_COUNT, n, 0.0, 0.0)
    elif n and kernel.phase != MUTED:
        kernel.counted += n
        kernel.window.has_progressed = 1


@export
def send_message(kernel: Kernel, to: int, time: float, data: int, size: int) -> None:
    kernel.window.has_progressed = 1
    if size < 0:
        broken(kernel, Rule.NEGATIVE_COUNT, size, 0.0, 0.0)
    elif size >= INLINE_BYTES:
        send_at(kernel, to, time, 0, LONG_MESSAGE | SPILLED, data, size)
    else:
        # It lies in the event, whose last byte holds its size.
        words = as_words(address(kernel.draft) + 32)
        words[0], words[1] = 0, size << 56
        memcpy(address(words), data, size)
        send_at(kernel, to, time, 0, SHORT_MESSAGE, words[0], words[1])


@export
def write_state(kernel: Kernel, data: int, size: int) -> None:
    if size > 0:
        memcpy(extend(kernel.packed, size), data, size)


@native
def settle(kernel: Kernel) -> int:
    """Make the unit's own event match its report. It follows the messages of its instant."""
    agenda = agenda_of(kernel)
    if agenda.reported != agenda.scheduled:
        cancel(kernel, agenda.handle)
        agenda.scheduled, agenda.handle = agenda.reported, 0
        if agenda.reported < INFINITY:
            agenda.handle = send_at(kernel, kernel.event.target, agenda.reported, 1, OWN_EVENT, 0, 0)
            kernel.own_events += 1
    return kernel.rule


@export
def start_plugin(kernel: Kernel, row: int) -> int:
    return 1 if plain_handler(kernel, row) else settle(kernel)


@native
def call_app_run(kernel: Kernel, row: int) -> int:
    kernel.window.is_ended = kernel.window.has_progressed = 0
    if kernel.entry.client == 0:
        return plain_handler(kernel, row)
    call_pointer(kernel.entry.callable, kernel.entry.client, row + STATE_OFFSET)
    return kernel.rule


@export
def run_window(kernel: Kernel, row: int) -> int:
    window, agenda = kernel.window, agenda_of(kernel)
    is_own = kernel.event.serial & KIND_MASK == OWN_EVENT
    window.is_own, window.has_message, window.has_reported = is_own, not is_own, 0
    kernel.windows += 1
    failed, calls = call_app_run(kernel, row), 1
    while window.has_message and not failed:
        if not window.has_progressed or calls == MOST_RERUNS:
            broken(kernel, Rule.MESSAGE_LEFT, kernel.event.sender, 0.0, 0.0)
            return 1
        failed, calls = call_app_run(kernel, row), calls + 1
    if is_own:
        agenda.scheduled, agenda.handle, window.is_own = INFINITY, 0, 0
        if not window.has_reported:
            agenda.reported = INFINITY
    return 1 if failed else settle(kernel)
