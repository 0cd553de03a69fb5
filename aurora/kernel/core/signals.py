"""Lets Ctrl-C reach a compiled handler that never returns."""

from aurora.kernel.core import cpython
from aurora.kernel.core.cpython import python
from aurora.kernel.core.language import address, export
from aurora.kernel.core.machine import time


@export
def is_interrupted() -> bool:
    """Run Python's signal handlers, and keep any exception. At most once a second, as it needs the GIL."""
    state = python()
    if time(0) == state.polled_at:
        return False
    state.polled_at = time(0)
    gil = cpython.PyGILState_Ensure()
    has_raised = cpython.PyErr_CheckSignals() != 0
    if has_raised:
        at = address(state.interruption)
        cpython.PyErr_Fetch(at, at + 8, at + 16)
    cpython.PyGILState_Release(gil)
    return has_raised


@export
def raise_interruption() -> None:
    """Raise the exception that was kept, if there is one."""
    kept = python().interruption
    if kept.cls:
        cpython.PyErr_Restore(kept.cls, kept.value, kept.traceback)
        kept.cls = 0
