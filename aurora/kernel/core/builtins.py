"""The methods of plain LPs, generators and clients, as CPython builtins that enter the core directly.

Whatever has been seen before is looked up in `kernel.known`. Anything else goes to the engine's
`learn`, which answers in the same form.
"""

from aurora.kernel.core import cpython, draws
from aurora.kernel.core.boxing import as_float, as_int, recognise
from aurora.kernel.core.client import CAN_RUN, perform_call
from aurora.kernel.core.cpython import call_with, python
from aurora.kernel.core.language import address, export, inline, native, pointer_to
from aurora.kernel.core.machine import as_words, bits_of
from aurora.kernel.core.observing import fold, level, record, tally
from aurora.kernel.core.plugins import window_end
from aurora.kernel.core.sending import cancel, schedule, stop
from aurora.kernel.core.wrapping import wrap
from aurora.kernel.layout import CACHE_LINE, IDLE, NOTHING, PICKLED, SPILLED, Kernel, Signature
from aurora.kernel.structs import Ptr

SEND, SEND_AT, CANCEL, RECORD, TALLY, LEVEL, STOP = range(7)
RANDOM, INTEGERS, UNIFORM, EXPONENTIAL, NORMAL, LOGNORMAL, TRIANGULAR, GAMMA, POISSON, BINOMIAL = range(
    7, CAN_RUN
)

as_kernel = pointer_to(Kernel)


@native
def running_kernel(owner: int) -> Kernel:
    """The kernel behind an LP or its generator. Null, with an exception set, outside a handler."""
    memory = as_words(owner + python().kernel_offset)[0]
    kernel = as_kernel((cpython.PyByteArray_AsString(memory) + CACHE_LINE - 1) & -CACHE_LINE if memory else 0)
    if address(kernel) and kernel.phase != IDLE:
        return kernel
    return as_kernel(cpython.PyObject_Vectorcall(python().outside, 0, 0, 0))


@native
def bind(signature: Signature, bound: Ptr[int], given: Ptr[int], count: int, keywords: int) -> bool:
    """Put the arguments in the order of the parameters."""
    if count > signature.count:
        return False
    for i in range(signature.count):
        bound[i] = given[i] if i < count else signature.defaults[i]
    for k in range(cpython.PyTuple_Size(keywords) if keywords else 0):
        keyword, i = cpython.PyTuple_GetItem(keywords, k), signature.count - 1
        while (
            i >= count
            and keyword != signature.names[i]
            and cpython.PyUnicode_Compare(keyword, signature.names[i])
        ):
            i -= 1
        if i < count:
            return False
        bound[i] = given[count + k]
    while count < signature.count and bound[count]:
        count += 1
    return count == signature.count


@native
def learn(kernel: Kernel, which: int, value: int) -> int:
    # Small integers are never freed, so this one needs no count of its own.
    number = cpython.PyLong_FromLongLong(which)
    cpython.Py_DecRef(number)
    return call_with(kernel, kernel.learn, number, value, 2)


@native
def send_object(kernel: Kernel, is_delay: bool, to: int, when: float, payload: int, priority: int) -> int:
    """The handle, or -1 with an exception set."""
    kind, first, second, encoded = NOTHING, 0, 0, 0
    if payload != python().none:
        answer = recognise(kernel, payload, SEND + 1)
        if answer:
            kind, data, size = cpython.PyLong_AsLongLong(answer), address(kernel.words), 8 * kernel.word_count
        elif kernel.signature == 0 and wrap(kernel, payload):
            kind, data, size = PICKLED | SPILLED, address(kernel.words), 8 * kernel.word_count
        else:
            encoded = learn(kernel, SEND, payload)
            if encoded == 0:
                return -1
            kind = cpython.PyLong_AsLongLong(cpython.PyTuple_GetItem(encoded, 0))
            data = cpython.PyBytes_AsString(cpython.PyTuple_GetItem(encoded, 1))
            size = cpython.PyBytes_Size(cpython.PyTuple_GetItem(encoded, 1))
        if kind & SPILLED:
            first, second = data, size
        else:
            first, second = as_words(data)[0] if size else 0, as_words(data)[1] if size > 8 else 0
    handle = schedule(kernel, to, when, is_delay, priority, kind, first, second)
    if encoded:
        cpython.Py_DecRef(encoded)
    return handle


@native
def record_object(kernel: Kernel, row: int) -> bool:
    answer = recognise(kernel, row, RECORD + 1)
    if answer:
        # The table, then for each column whether it is a float, then whether its value must become one.
        plan, count = as_words(cpython.PyBytes_AsString(answer)), kernel.word_count
        exact = True
        for i in range(count):
            if plan[1 + count + i]:
                exact &= -(1 << 53) <= kernel.words[i] <= 1 << 53
                kernel.words[i] = bits_of(float(kernel.words[i]))
        if exact:
            record(kernel, plan[0], kernel.words, as_words(address(plan) + 8), count)
            return True
    result = learn(kernel, RECORD, row)
    if result and result != python().none:
        fold(kernel, as_words(cpython.PyBytes_AsString(result))[0])
    cpython.Py_DecRef(result)
    return result != 0


@native
def observe(kernel: Kernel, which: int, name: int, value: float) -> bool:
    numbers = cpython.PyDict_GetItem(kernel.statistics, name)
    if numbers == 0:
        numbers = learn(kernel, which, name)
        if numbers == 0:
            return False
        cpython.Py_DecRef(numbers)  # the engine keeps it
    number = cpython.PyLong_AsLongLong(cpython.PyTuple_GetItem(numbers, which - TALLY))
    if which == TALLY:
        tally(kernel, number, value)
    else:
        level(kernel, number, value)
    return True


@native
def draw_float(kernel: Kernel, which: int, count: int, given: Ptr[int]) -> float:
    a = as_float(kernel, given[0]) if count > 0 else 0.0
    b = as_float(kernel, given[1]) if count > 1 else 0.0
    c = as_float(kernel, given[2]) if count > 2 else 0.0
    if kernel.mistyped:
        return 0.0
    if which == RANDOM:
        return draws.random(kernel)
    if which == EXPONENTIAL:
        return draws.exponential(kernel, a)
    if which == UNIFORM:
        return draws.uniform(kernel, a, b)
    if which == NORMAL:
        return draws.normal(kernel, a, b)
    if which == LOGNORMAL:
        return draws.lognormal(kernel, a, b)
    return draws.gamma(kernel, a, b) if which == GAMMA else draws.triangular(kernel, a, b, c)


@native
def draw_int(kernel: Kernel, which: int, given: Ptr[int]) -> int:
    if which == POISSON:
        lam = as_float(kernel, given[0])
        return 0 if kernel.mistyped else draws.poisson(kernel, lam)
    first = as_int(kernel, given[0])
    if which == BINOMIAL:
        p = as_float(kernel, given[1])
        return 0 if kernel.mistyped else draws.binomial(kernel, first, p)
    low, high = (0, first) if given[1] == python().none else (first, as_int(kernel, given[1]))
    return 0 if kernel.mistyped else draws.integers(kernel, low, high)


@native
def perform(kernel: Kernel, which: int, count: int, given: Ptr[int]) -> int:
    """The result, or null with an exception set. It is void if a rule broke or an argument was mistyped."""
    if which <= SEND_AT:
        to, when, priority = as_int(kernel, given[0]), as_float(kernel, given[1]), as_int(kernel, given[3])
        handle = -1 if kernel.mistyped else send_object(kernel, which == SEND, to, when, given[2], priority)
        return 0 if handle < 0 else cpython.PyLong_FromLongLong(handle)
    if which == INTEGERS or which >= POISSON:
        return cpython.PyLong_FromLongLong(draw_int(kernel, which, given))
    if which >= RANDOM:
        return cpython.PyFloat_FromDouble(draw_float(kernel, which, count, given))
    if which == CANCEL:
        handle = as_int(kernel, given[0])
        return 0 if kernel.mistyped else cpython.PyBool_FromLong(cancel(kernel, handle))
    if which == STOP:
        stop(kernel)
    elif which == RECORD:
        if not record_object(kernel, given[0]):
            return 0
    else:
        name, value = given[0], as_float(kernel, given[1])
        if kernel.mistyped or not observe(kernel, which, name, value):
            return 0
    cpython.Py_IncRef(python().none)
    return python().none


@inline
def builtin(owner: int, given: Ptr[int], count: int, keywords: int, which: int) -> int:
    """A METH_FASTCALL | METH_KEYWORDS function, once the build has fixed `which`."""
    kernel, signature = running_kernel(owner), python().signatures[which]
    if address(kernel) == 0:
        return 0
    bound = given
    if count != signature.count or keywords:
        bound = kernel.bound
        if not bind(signature, bound, given, count, keywords):
            return cpython.PyObject_Vectorcall(signature.misuse, address(given), count, keywords)
    if which >= CAN_RUN:
        result = perform_call(kernel, which, bound)
    else:
        result = perform(kernel, which, signature.count, bound)
    if kernel.mistyped == 0 and kernel.rule == 0:
        return result
    cpython.Py_DecRef(result)
    if kernel.mistyped:
        kernel.mistyped = 0
        return 0
    return cpython.PyObject_Vectorcall(kernel.complain, 0, 0, 0)


@export
def get_window_end(owner: int, closure: int) -> int:
    kernel = running_kernel(owner)
    return cpython.PyFloat_FromDouble(window_end(kernel)) if address(kernel) else 0


@export
def get_now(owner: int, closure: int) -> int:
    kernel = running_kernel(owner)
    return cpython.PyFloat_FromDouble(kernel.event.time) if address(kernel) else 0
