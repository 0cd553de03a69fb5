"""Between Python objects and the words of a payload, and the door to a plain handler."""

from aurora.kernel.core import cpython
from aurora.kernel.core.cpython import call_with, class_of, python
from aurora.kernel.core.language import address, export, native
from aurora.kernel.core.machine import as_words, bits_of, from_bits, mix
from aurora.kernel.core.wrapping import as_tuple_of, load_payload
from aurora.kernel.layout import (
    HEADER_SIZE,
    MAKE_ANY,
    MAKE_BOOL,
    MAKE_FLOAT,
    MAKE_INT,
    MAKE_NONE,
    MOST_DEPTH,
    MOST_WORDS,
    SPILLED,
    Kernel,
)


@native
def as_int(kernel: Kernel, value: int) -> int:
    """Converts unless an earlier argument has failed to."""
    number = 0 if kernel.mistyped else cpython.PyLong_AsLongLong(value)
    if number == -1 and cpython.PyErr_Occurred():
        kernel.mistyped = 1
    return number


@native
def as_float(kernel: Kernel, value: int) -> float:
    number = 0.0 if kernel.mistyped else cpython.PyFloat_AsDouble(value)
    if number == -1.0 and cpython.PyErr_Occurred():
        kernel.mistyped = 1
    return number


@native
def flatten(kernel: Kernel, value: int, depth: int) -> bool:
    """Append a value's numbers to the kernel's words, and hash its types into the signature."""
    cls, known = class_of(value), python()
    kernel.signature = mix(kernel.signature, cls)
    if value == known.none:
        return True
    if cls == known.float_type or cls == known.float64_type:
        word = bits_of(cpython.PyFloat_AsDouble(value))
    elif (
        cls == known.int_type or cls == known.bool_type or cls == known.int64_type or cls == known.int32_type
    ):
        word = cpython.PyLong_AsLongLong(value)
        if word == -1 and cpython.PyErr_Occurred():
            cpython.PyErr_Clear()
            return False
    elif depth < MOST_DEPTH and cpython.PyType_IsSubtype(cls, known.tuple_type):
        size = cpython.PyTuple_Size(value)
        kernel.signature = mix(kernel.signature, size)
        i = 0
        while i < size and flatten(kernel, cpython.PyTuple_GetItem(value, i), depth + 1):
            i += 1
        return i == size
    else:
        return False
    if kernel.word_count == MOST_WORDS:
        return False
    kernel.words[kernel.word_count] = word
    kernel.word_count += 1
    return True


@native
def recognise(kernel: Kernel, value: int, purpose: int) -> int:
    """Flatten a value, and return what the engine has said about its signature, or null."""
    kernel.word_count, kernel.signature = 0, purpose
    if not flatten(kernel, value, 0):
        kernel.signature = 0
        return 0
    key = cpython.PyLong_FromLongLong(kernel.signature)
    answer = cpython.PyDict_GetItem(kernel.known, key)
    cpython.Py_DecRef(key)
    return answer


@native
def rebuild(kernel: Kernel) -> int:
    """A new object, by the step at `kernel.step` from the words at `kernel.word`."""
    step = kernel.step
    kernel.step = as_words(address(step) + 8)
    if step[0] == MAKE_NONE:
        cpython.Py_IncRef(python().none)
        return python().none
    if step[0] == MAKE_ANY:
        return load_payload(kernel)
    if step[0] == MAKE_INT or step[0] == MAKE_FLOAT or step[0] == MAKE_BOOL:
        word = as_words(kernel.word)[0]
        kernel.word += 8
        if step[0] == MAKE_FLOAT:
            return cpython.PyFloat_FromDouble(from_bits(word))
        return cpython.PyLong_FromLongLong(word) if step[0] == MAKE_INT else cpython.PyBool_FromLong(word)
    size, cls = step[1], step[2]
    kernel.step = as_words(address(step) + 24)
    items = cpython.PyTuple_New(size)
    for i in range(size):
        cpython.PyTuple_SetItem(items, i, rebuild(kernel))
    return as_tuple_of(kernel, cls, items)


@export
def plain_handler(kernel: Kernel, row: int) -> int:
    entry, payload = kernel.entry, 0
    if address(entry.steps):
        event = kernel.event
        kernel.step, kernel.word = entry.steps, event.first if event.serial & SPILLED else address(event) + 32
        payload = rebuild(kernel)
        if payload == 0:
            return 1
    result = call_with(kernel, entry.callable, as_words(row + HEADER_SIZE)[0], payload, 2 if payload else 1)
    cpython.Py_DecRef(payload)
    cpython.Py_DecRef(result)
    return result == 0
