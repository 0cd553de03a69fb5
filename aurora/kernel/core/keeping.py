"""Saving an LP's state in the log, and putting it back."""

from aurora.kernel.core import cpython
from aurora.kernel.core.language import address, native
from aurora.kernel.core.machine import as_header, as_words, extend, memcpy, memset
from aurora.kernel.core.rings import free_rings, pack_rings, unpack_rings
from aurora.kernel.layout import RING_SIZE, Keeping, Kernel


@native
def keeping_of(kernel: Kernel) -> Keeping:
    return kernel.log.keepings[kernel.lp.sort >> 1]


@native
def call_python(function: int) -> bool:
    result = cpython.PyObject_Vectorcall(function, 0, 0, 0)
    cpython.Py_DecRef(result)
    return result != 0


@native
def keep_state(kernel: Kernel) -> bool:
    """That of the running LP. False, with an exception set, if Python could not."""
    keeping, notes, row = keeping_of(kernel), kernel.log.notes, address(kernel.lp)
    if keeping.has_objects and not call_python(kernel.log.keep):
        return False
    memcpy(extend(notes, keeping.size), row, keeping.size)
    for i in range(keeping.ring_count):
        pack_rings(row + keeping.rings[2 * i], 0, 1, keeping.rings[2 * i + 1], notes)
    return True


@native
def revert_state(kernel: Kernel, saved: int) -> bool:
    keeping, row = keeping_of(kernel), address(kernel.lp)
    for i in range(keeping.ring_count):
        free_rings(row + keeping.rings[2 * i], 0, 1)
    # Statistics change only as events are committed.
    cells = kernel.lp.cells
    as_header(memcpy(row, saved, keeping.size)).cells = cells
    saved += keeping.size
    for i in range(keeping.ring_count):
        item_size = keeping.rings[2 * i + 1]
        unpack_rings(memset(row + keeping.rings[2 * i], 0, RING_SIZE), 0, 1, item_size, saved)
        saved += 8 + as_words(saved)[0] * item_size
    return not keeping.has_objects or call_python(kernel.log.revert)
