"""The classes and enum members that the core may wrap, because pickle would do nothing more for them."""

import copyreg
from enum import Enum
from typing import Any

from aurora.kernel.layout import Form
from aurora.kernel.shapes import is_named_tuple
from aurora.model.values import Constants

_HOOKS = ("__reduce_ex__", "__reduce__", "__getstate__", "__setstate__", "__getnewargs_ex__")


def _form_of(cls: Any) -> Form | None:
    def acts_as(base: type, *more: str) -> bool:
        return all(getattr(cls, name, None) is getattr(base, name, None) for name in (*_HOOKS, *more))

    if cls in copyreg.dispatch_table:
        return None
    if is_named_tuple(cls):
        return Form.TUPLE if acts_as(tuple) and not cls.__dictoffset__ else None
    has_only_a_dict = cls.__dictoffset__ and not any(vars(base).get("__slots__") for base in cls.__mro__)
    return Form.OBJECT if has_only_a_dict and acts_as(object, "__new__", "__getnewargs__") else None


def cast_of(constants: Constants) -> tuple[list[Any], dict[int, int]]:
    """What wrapped payloads refer to by number; and by address, each one's number above its form, or -1."""
    cast: list[tuple[Any, Form | None]] = [(dict, Form.DICT), (tuple, Form.TUPLE)]
    # Numbers are stored, so they depend on nothing but the order of the constants.
    for value in constants.values:
        if isinstance(value, type) and issubclass(value, Enum):
            cast += [(member, Form.MEMBER) for member in value.__members__.values()]
        elif isinstance(value, type):
            cast.append((value, _form_of(value)))
    roles = {id(actor): number << 8 | form for number, (actor, form) in enumerate(cast) if form}
    # A global object keeps its identity, which takes a pickle.
    return [actor for actor, _ in cast], dict.fromkeys(map(id, constants.values), -1) | roles
