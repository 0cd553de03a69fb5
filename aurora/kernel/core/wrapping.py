"""Small payloads of text, numbers and the modeller's own classes, copied ten times as fast as by pickle.

A value is a word with its form and its size, and then its contents. This is a stored format. Only the
outermost value may be mutable, so no copy can differ from the original in which parts are one object.
"""

from aurora.kernel.core import cpython
from aurora.kernel.core.cpython import call_with, class_of, python
from aurora.kernel.core.language import address, export, native
from aurora.kernel.core.machine import as_ints, as_words, bits_of, from_bits, memcpy
from aurora.kernel.layout import MOST_DEPTH, MOST_WORDS, Form, Kernel

# No form has this number.
PICKLE_START = 0x80


@native
def put(kernel: Kernel, form: int, size: int, word: int) -> bool:
    if kernel.word_count + 2 > MOST_WORDS:
        return False
    kernel.words[kernel.word_count], kernel.words[kernel.word_count + 1] = size << 8 | form, word
    kernel.word_count += 2
    return True


@native
def put_text(kernel: Kernel, text: int) -> bool:
    data = cpython.PyUnicode_AsUTF8AndSize(text, address(kernel.arguments))
    if data == 0:
        cpython.PyErr_Clear()
        return False
    start, size = kernel.word_count + 1, kernel.arguments[0]
    end = start + (size >> 3) + 1
    if end > MOST_WORDS:
        return False
    kernel.words[start - 1], kernel.words[end - 1], kernel.word_count = size << 8 | Form.TEXT, 0, end
    memcpy(address(kernel.words) + 8 * start, data, size)
    return True


@native
def role_of(kernel: Kernel, value: int) -> int:
    """Its number in the cast above its form; -1 for any other constant of the model, and otherwise 0."""
    key = cpython.PyLong_FromLongLong(value)
    role = cpython.PyDict_GetItem(kernel.roles, key)
    cpython.Py_DecRef(key)
    return cpython.PyLong_AsLongLong(role) if role else 0


@native
def wrap_part(kernel: Kernel, value: int, depth: int) -> bool:
    """Append an immutable value to the kernel's words."""
    cls, known = class_of(value), python()
    if cls == known.text_type:
        return put_text(kernel, value)
    if cls == known.float_type:
        return put(kernel, Form.FLOAT, 0, bits_of(cpython.PyFloat_AsDouble(value)))
    if cls == known.int_type or cls == known.bool_type:
        word = cpython.PyLong_AsLongLong(value)
        if word == -1 and cpython.PyErr_Occurred():
            cpython.PyErr_Clear()
            return False
        return put(kernel, Form.INT if cls == known.int_type else Form.BOOL, 0, word)
    if value == known.none:
        return put(kernel, Form.NONE, 0, 0)
    role = role_of(kernel, cls) if depth < MOST_DEPTH else 0
    if role & 0xFF == Form.TUPLE:
        size, i = cpython.PyTuple_Size(value), 0
        if not put(kernel, Form.TUPLE, size, role >> 8):
            return False
        while i < size and wrap_part(kernel, cpython.PyTuple_GetItem(value, i), depth + 1):
            i += 1
        return i == size
    if role & 0xFF != Form.MEMBER or not put(kernel, Form.MEMBER, 0, role >> 8):
        return False
    # An enum's member goes by its value, as in a pickle.
    inner = cpython.PyObject_GetAttr(value, known.value_name)
    if inner == 0:
        cpython.PyErr_Clear()
        return False
    is_fine = wrap_part(kernel, inner, depth + 1)
    cpython.Py_DecRef(inner)
    return is_fine


@native
def wrap_items(kernel: Kernel, table: int, form: int, number: int) -> bool:
    is_fine, place = put(kernel, form, cpython.PyDict_Size(table), number), kernel.place
    place[0] = 0
    while is_fine and cpython.PyDict_Next(table, address(place), address(place) + 8, address(place) + 16):
        is_name = form == Form.DICT or class_of(place[1]) == python().text_type
        is_fine = is_name and wrap_part(kernel, place[1], 1) and wrap_part(kernel, place[2], 1)
    return is_fine


@native
def wrap(kernel: Kernel, value: int) -> bool:
    """Whether the value is now in the kernel's words."""
    kernel.word_count, role = 0, role_of(kernel, class_of(value))
    if role & 0xFF == Form.DICT:
        return wrap_items(kernel, value, Form.DICT, 0)
    if role & 0xFF != Form.OBJECT or role_of(kernel, value):
        return wrap_part(kernel, value, 0)
    attributes = cpython.PyObject_GenericGetDict(value, 0)
    is_fine = class_of(attributes) == python().dict_type and wrap_items(
        kernel, attributes, Form.OBJECT, role >> 8
    )
    cpython.Py_DecRef(attributes)
    return is_fine


@native
def as_tuple_of(kernel: Kernel, cls: int, items: int) -> int:
    """It takes over the reference to the items."""
    if cls == python().tuple_type:
        return items
    named = call_with(kernel, python().tuple_new, cls, items, 2)
    cpython.Py_DecRef(items)
    return named


@native
def interned(kernel: Kernel, text: int) -> int:
    kernel.place[0] = text
    cpython.PyUnicode_InternInPlace(address(kernel.place))
    return kernel.place[0]


@native
def unwrap(kernel: Kernel) -> int:
    """A new reference to the value at `kernel.word`, or null with an exception set."""
    head, word = as_words(kernel.word)[0], as_words(kernel.word)[1]
    form, size = head & 0xFF, head >> 8
    kernel.word += 16
    if form == Form.TEXT:
        start, kernel.word = kernel.word - 8, kernel.word + (size & -8)
        return cpython.PyUnicode_FromStringAndSize(start, size)
    if form == Form.FLOAT:
        return cpython.PyFloat_FromDouble(from_bits(word))
    if form == Form.INT or form == Form.BOOL:
        return cpython.PyLong_FromLongLong(word) if form == Form.INT else cpython.PyBool_FromLong(word)
    if form == Form.NONE:
        cpython.Py_IncRef(python().none)
        return python().none
    cls = cpython.PyList_GetItem(kernel.cast, word)
    if cls == 0:
        return 0
    if form == Form.TUPLE:
        return unwrap_tuple(kernel, cls, size)
    inner = unwrap(kernel) if form == Form.MEMBER else unwrap_items(kernel, size, form == Form.OBJECT)
    if inner == 0 or form == Form.DICT:
        return inner
    if form == Form.MEMBER:
        made = call_with(kernel, cls, inner, 0, 1)
    else:
        made = call_with(kernel, python().object_new, cls, 0, 1)
        if made and cpython.PyObject_GenericSetDict(made, inner, 0):
            cpython.Py_DecRef(made)
            made = 0
    cpython.Py_DecRef(inner)
    return made


@native
def unwrap_tuple(kernel: Kernel, cls: int, size: int) -> int:
    items = cpython.PyTuple_New(size)
    for i in range(size):
        item = unwrap(kernel)
        if item == 0:
            cpython.Py_DecRef(items)
            return 0
        cpython.PyTuple_SetItem(items, i, item)
    return as_tuple_of(kernel, cls, items)


@native
def unwrap_items(kernel: Kernel, size: int, has_names: bool) -> int:
    table = cpython.PyDict_New()
    for _ in range(size):
        key = unwrap(kernel)
        key = interned(kernel, key) if key and has_names else key
        value = unwrap(kernel) if key else 0
        has_failed = value == 0 or cpython.PyDict_SetItem(table, key, value) != 0
        cpython.Py_DecRef(key)
        cpython.Py_DecRef(value)
        if has_failed:
            cpython.Py_DecRef(table)
            return 0
    return table


@export
def load_payload(kernel: Kernel) -> int:
    """A new reference to the running event's payload, which is wrapped or pickled. Null if that raises."""
    event = kernel.event
    if as_ints(event.first)[0] & 0xFF != PICKLE_START:
        kernel.word = event.first
        return unwrap(kernel)
    data = cpython.PyBytes_FromStringAndSize(event.first, event.second)
    payload = call_with(kernel, kernel.loads, data, 0, 1)
    cpython.Py_DecRef(data)
    return payload
