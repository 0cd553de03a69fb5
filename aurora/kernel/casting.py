"""The classes whose objects the core may wrap, because pickle would do nothing more for them."""

import copyreg
from enum import Enum, Flag
from typing import Any

from aurora.kernel.layout import Form
from aurora.kernel.shapes import is_named_tuple
from aurora.model.values import Constants

_HOOKS = ("__reduce_ex__", "__reduce__", "__getstate__", "__setstate__", "__getattr__")
_MAKERS = ("__new__", "__getnewargs__", "__getnewargs_ex__")


def _form_of(cls: Any) -> Form | None:
    def acts_as(base: type, names: tuple[str, ...]) -> bool:
        return all(getattr(cls, name, None) is getattr(base, name, None) for name in names)

    if not isinstance(cls, type) or any(each is cls for each in copyreg.dispatch_table):
        return None
    if issubclass(cls, Enum):
        return Form.MEMBER if any(acts_as(base, ("__reduce_ex__",)) for base in (Enum, Flag)) else None
    if is_named_tuple(cls):
        is_bare = "_make" in vars(cls) and not cls.__dictoffset__
        return Form.TUPLE if is_bare and acts_as(tuple, _HOOKS) else None
    has_only_a_dict = cls.__dictoffset__ and not any(vars(base).get("__slots__") for base in cls.__mro__)
    return Form.OBJECT if has_only_a_dict and acts_as(object, _HOOKS + _MAKERS) else None


def cast_of(constants: Constants) -> tuple[list[Any], dict[int, int]]:
    """What wrapped payloads refer to by number; and by address, each one's number above its form.

    Only the order of the constants is the same in every process, so nothing else may decide a number.
    """
    cast = [dict, tuple, *constants.values]
    forms = [Form.DICT, Form.TUPLE, *map(_form_of, constants.values)]
    # The rest are marked too, since a global object keeps its identity, which takes a pickle.
    return cast, {id(cast[number]): number << 8 | form if form else -1 for number, form in enumerate(forms)}
