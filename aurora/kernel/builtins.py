"""Replaces the documented methods of LP, Rng and Client by builtins that enter the core directly."""

import ctypes
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from aurora.kernel import memory, native
from aurora.kernel.layout import BUILTINS, Signature
from aurora.model.lp import LP, OUTSIDE_A_RUN, Attached, Rng
from aurora.model.plugin import OUTSIDE_A_HOOK, Client, Message

# From CPython's methodobject.h and descrobject.h.
_FASTCALL_WITH_KEYWORDS, _OBJECT_MEMBER, _READ_ONLY = 0x82, 16, 1

# CPython keeps bare pointers to these.
_kept: list[Any] = []


def _struct(*fields: Any) -> Any:
    """A C struct of the given ctypes values, alive for good."""
    layout = [(f"field{index}", type(field)) for index, field in enumerate(fields)]
    _kept.append(type("Definition", (ctypes.Structure,), {"_fields_": layout})(*fields))
    return _kept[-1]


def _describe(cls: type, name: str, maker: str, *fields: Any) -> None:
    make = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, ctypes.c_void_p)((maker, ctypes.pythonapi))
    setattr(cls, name, make(cls, ctypes.addressof(_struct(ctypes.c_char_p(name.encode()), *fields))))


def _doc(cls: type, name: str) -> ctypes.c_char_p:
    return ctypes.c_char_p((getattr(cls, name).__doc__ or "").encode())


def _slot_offset(cls: Any, name: str) -> int:
    return int(cls.__base__.__basicsize__ + 8 * sorted(cls.__slots__).index(name))


def _address(value: object) -> int:
    _kept.append(value)
    return id(value)


def _addresses(values: Sequence[object]) -> int:
    _kept.append(np.array([0 if v is inspect.Parameter.empty else _address(v) for v in values], np.int64))
    return memory.address(_kept[-1])


def _outside() -> NoReturn:
    raise RuntimeError(f"{OUTSIDE_A_RUN}; {OUTSIDE_A_HOOK}")


def _neighbors(lp: Any) -> tuple[int, ...]:
    try:
        return lp._neighbors  # type: ignore[no-any-return]
    except AttributeError:
        links = lp.rng._links
        lp._neighbors = neighbors = links.of(lp.id) if links else ()
        return neighbors


@functools.cache
def install(choice: Callable[..., Any]) -> None:
    addresses, python = native.core().addresses, native.PYTHON
    python.type_offset, python.kernel_offset = object.__basicsize__ - 8, _slot_offset(Attached, "_kernel")
    python.none, python.bool_type, python.tuple_type = id(None), id(bool), id(tuple)
    python.int_type, python.int64_type, python.int32_type = id(int), id(np.int64), id(np.int32)
    python.float_type, python.float64_type = id(float), id(np.float64)
    python.bytes_type, python.message_type = id(bytes), id(Message)
    python.text_type, python.dict_type, python.object_new = id(str), id(dict), _address(object.__new__)
    python.value_name = _address("_value_")
    python.tuple_new, python.outside = _address(tuple.__new__), _address(_outside)

    signatures = memory.array_of(Signature, len(BUILTINS))
    _kept.append(signatures)
    python.signatures = ctypes.addressof(signatures)
    null = ctypes.c_void_p()
    for name, signature in zip(BUILTINS, signatures, strict=True):
        owners = [cls for cls in (LP, Rng, Client) if name in vars(cls)]
        documented = getattr(owners[0], name)
        parameters = list(inspect.signature(documented).parameters.values())[1:]
        signature.count = len(parameters)
        signature.names = _addresses([parameter.name for parameter in parameters])
        signature.defaults = _addresses([parameter.default for parameter in parameters])
        # Arguments that do not bind go to the documented method, for Python's own TypeError.
        signature.misuse = _address(functools.partial(documented, None))
        function = ctypes.c_void_p(addresses[f"builtin_{name}"])
        for cls in owners:
            flags = ctypes.c_int(_FASTCALL_WITH_KEYWORDS)
            _describe(cls, name, "PyDescr_NewMethod", function, flags, _doc(cls, name))
    for cls, name in ((LP, "now"), (Client, "now"), (Client, "window_end")):
        getter = ctypes.c_void_p(addresses[f"get_{name}"])
        _describe(cls, name, "PyDescr_NewGetSet", getter, null, _doc(cls, name), null)
    for name in ("id", "rng"):
        place = ctypes.c_int(_OBJECT_MEMBER), ctypes.c_ssize_t(_slot_offset(LP, f"_{name}"))
        _describe(LP, name, "PyDescr_NewMember", *place, ctypes.c_int(_READ_ONLY), _doc(LP, name))
    setattr(LP, "neighbors", property(_neighbors, doc=LP.neighbors.__doc__))  # noqa: B010
    setattr(Rng, "choice", functools.wraps(Rng.choice)(choice))  # noqa: B010
