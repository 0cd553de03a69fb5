"""The client's calls, on Python objects."""

from aurora.kernel.core import cpython, plugins
from aurora.kernel.core.boxing import as_float, as_int
from aurora.kernel.core.cpython import call_with, class_of, python
from aurora.kernel.core.language import inline, native
from aurora.kernel.core.machine import INFINITY
from aurora.kernel.layout import BUILTINS, CALLS, Kernel
from aurora.kernel.structs import Ptr

CAN_RUN, END_RUN, TIMESTAMP, NEXT_MESSAGE, SET_TIME, REPORT, COUNT, SEND_MESSAGE = map(BUILTINS.index, CALLS)


@native
def box_message(kernel: Kernel) -> int:
    plugins.take_message(kernel)
    message = kernel.window.message
    data = cpython.PyBytes_FromStringAndSize(message.data, message.size)
    if data == 0:
        return 0
    items = cpython.PyTuple_New(3)
    cpython.PyTuple_SetItem(items, 0, cpython.PyFloat_FromDouble(message.time))
    cpython.PyTuple_SetItem(items, 1, cpython.PyLong_FromLongLong(message.sender))
    cpython.PyTuple_SetItem(items, 2, data)
    named = call_with(kernel, python().tuple_new, python().message_type, items, 2)
    cpython.Py_DecRef(items)
    return named


@native
def send_buffer(kernel: Kernel, to: int, time: float, value: int) -> bool:
    data, copy = value, 0
    if class_of(value) != python().bytes_type:
        view = cpython.PyMemoryView_FromObject(value)
        data = copy = cpython.PyBytes_FromObject(view) if view else 0
        cpython.Py_DecRef(view)
        if copy == 0:
            return False
    plugins.send_message(kernel, to, time, cpython.PyBytes_AsString(data), cpython.PyBytes_Size(data))
    cpython.Py_DecRef(copy)
    return True


@inline
def perform_call(kernel: Kernel, which: int, given: Ptr[int]) -> int:
    """As builtins.perform."""
    if which == CAN_RUN:
        return cpython.PyBool_FromLong(int(plugins.can_run(kernel)))
    if which == NEXT_MESSAGE:
        return box_message(kernel)
    if which == TIMESTAMP:
        if plugins.has_message(kernel):
            return cpython.PyFloat_FromDouble(kernel.event.time)
    elif which == END_RUN:
        plugins.end_run(kernel)
    elif which == COUNT:
        n = as_int(kernel, given[0])
        if not kernel.mistyped:
            plugins.inc_event_counter(kernel, n)
    elif which == SEND_MESSAGE:
        to, time = as_int(kernel, given[0]), as_float(kernel, given[1])
        if kernel.mistyped or not send_buffer(kernel, to, time, given[2]):
            return 0
    else:
        time = INFINITY if which == REPORT and given[0] == python().none else as_float(kernel, given[0])
        if kernel.mistyped:
            return 0
        if which == REPORT:
            plugins.set_next_event_time(kernel, time)
        else:
            plugins.set_sim_time(kernel, time)
    cpython.Py_IncRef(python().none)
    return python().none
