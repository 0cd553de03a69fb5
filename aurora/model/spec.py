"""What an LP class or a plugin declares: its fields and its handlers.

Annotations are resolved once, where the model is built. A class that travels by value leaves
behind the names that only its annotations use.
"""

import inspect
import itertools
import sys
import types
import typing
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from aurora.model.errors import ModelError
from aurora.model.lp import LP
from aurora.model.native import NativePlugin
from aurora.model.plugin import PDESPlugin, packs_itself
from aurora.model.processes import SimPyLP, Wake

HOOKS = ("on_start", "on_finish")


@dataclass(frozen=True)
class Handler:
    name: str
    function: Callable[..., Any]
    takes_payload: bool
    # Empty for the handler that takes whatever no other does.
    accepts: tuple[Any, ...] = ()


_PLUGIN_HOOKS = {
    hook: Handler(method.__name__, method, False)
    for hook, method in zip(HOOKS, (PDESPlugin.app_initialize, PDESPlugin.app_uninitialize), strict=True)
}


@dataclass(frozen=True)
class Spec:
    cls: type[Any]
    compiled: bool
    fields: dict[str, Any]
    hooks: dict[str, Handler]
    handlers: list[Handler]
    native: NativePlugin | None = None

    @property
    def name(self) -> str:
        return self.native.name if self.native else self.cls.__name__

    @property
    def is_plugin(self) -> bool:
        return issubclass(self.cls, PDESPlugin)

    @property
    def is_simpy(self) -> bool:
        return issubclass(self.cls, SimPyLP)

    def place_of_app_run(self) -> tuple[str, int] | tuple[None, None]:
        """Its file and line, if this is a Python plugin."""
        is_python = self.is_plugin and not self.native
        code = getattr(inspect.unwrap(self.cls.app_run), "__code__", None) if is_python else None
        return (code.co_filename, code.co_firstlineno) if code else (None, None)

    def handler_for(self, payload: object) -> Handler | None:
        """The handler whose annotation fits the payload most closely."""
        best, least = None, sys.maxsize
        for handler in self.handlers:
            for annotation in handler.accepts or (object,):
                distance = _distance(payload, annotation)
                if distance is not None and distance < least:
                    best, least = handler, distance
        return best


def _distance(value: object, annotation: Any) -> int | None:
    """How far up the value's ancestry the annotation is, or None if it does not fit."""
    cls = typing.get_origin(annotation) or annotation
    ancestry = type(value).__mro__
    if cls is object:
        return 1000
    if cls is float and isinstance(value, int):
        return 200
    if not isinstance(value, cls):
        return None
    items = typing.get_args(annotation)
    if cls is tuple and items and items[-1] is not ...:
        assert isinstance(value, tuple)
        fits = len(items) == len(value) and all(
            any(_distance(item, option) is not None for option in _options(wanted) or (object,))
            for item, wanted in zip(value, items, strict=True)
        )
        if not fits:
            return None
    return ancestry.index(cls) if cls in ancestry else 100


def _options(annotation: Any) -> tuple[Any, ...]:
    """The alternatives that an annotation allows; none if it allows everything."""
    if annotation in (Any, object):
        return ()
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        return typing.get_args(annotation)
    return (type(None) if annotation is None else annotation,)


def check_names(cls: type, names: Iterable[str]) -> None:
    root = SimPyLP if issubclass(cls, SimPyLP) else LP
    for name in names:
        if name in dir(root) and not name.startswith(("__", "on_")):
            raise ModelError(
                f"{cls.__name__}.{name} takes a name that aurora.{root.__name__} reserves; rename it"
            )


def inspect_class(cls: type[LP | PDESPlugin] | NativePlugin, nearby: Mapping[str, Any]) -> Spec:
    """Read and check what model.add is given. `nearby` holds local names that its annotations may use."""
    if isinstance(cls, NativePlugin):
        return Spec(PDESPlugin, False, {}, _PLUGIN_HOOKS, [], cls)
    if isinstance(cls, type) and issubclass(cls, PDESPlugin):
        return _inspect_plugin(cls, nearby)
    if not (isinstance(cls, type) and issubclass(cls, LP)) or cls is LP:
        raise TypeError(f"model.add() needs a subclass of aurora.LP or aurora.PDESPlugin, not {cls!r}")
    root = SimPyLP if issubclass(cls, SimPyLP) else LP
    if root is SimPyLP and "__compiled__" in vars(cls):
        raise ModelError(f"{cls.__name__} is a SimPyLP, which cannot be compiled; remove @aurora.compiled")
    own = [base for base in reversed(cls.__mro__) if base not in root.__mro__]
    for base in own:
        check_names(cls, [*inspect.get_annotations(base), *vars(base)])
        if "__init__" in vars(base) or vars(base).get("__slots__"):
            raise ModelError(
                f"{base.__name__} has __init__ or __slots__, but Aurora makes the LPs itself: "
                "declare annotated fields, and do any other set-up in on_start"
            )

    fields = _fields(own, nearby)
    found = {handler.name: handler for handler in _handlers(cls, fields, nearby)}
    hooks = {name: found.pop(name) for name in HOOKS if name in found}
    _warn_of_slips(cls, fields, list(found))
    claimed: dict[Any, str] = {}
    for handler in found.values():
        for annotation in handler.accepts or (object,):
            if (other := claimed.setdefault(annotation, handler.name)) != handler.name:
                what = "any payload" if annotation is object else inspect.formatannotation(annotation)
                raise ModelError(
                    f"{cls.__name__}.{other} and {handler.name} both handle {what}. Annotate each payload "
                    "with a type of its own; a method that is not a handler needs a name without on_"
                )
    handlers = list(found.values())
    if root is SimPyLP:
        handlers.append(Handler("env", SimPyLP._wake, False, (Wake,)))
        handlers += [Handler("inbox", SimPyLP._post, True)] * (object not in claimed)
    return Spec(cls, "__compiled__" in vars(cls), fields, hooks, handlers)


def _inspect_plugin(cls: type[PDESPlugin], nearby: Mapping[str, Any]) -> Spec:
    name, own = cls.__name__, [base for base in reversed(cls.__mro__) if base not in PDESPlugin.__mro__]
    fields = _fields(own, nearby)
    if cls.app_run is PDESPlugin.app_run:
        raise ModelError(f"{name} must define app_run")
    if packs_itself(cls) == (cls.app_unpack_state is PDESPlugin.app_unpack_state):
        raise ModelError(f"{name} must define both app_pack_state and app_unpack_state, or neither")
    if "client" in fields or any("client" in vars(base) for base in own):
        raise ModelError(f"{name}.client takes a name that aurora.PDESPlugin reserves; rename it")
    if not packs_itself(cls) and (not cls.__dictoffset__ or any(vars(base).get("__slots__") for base in own)):
        raise ModelError(f"{name} has __slots__, so it must define app_pack_state and app_unpack_state")
    for hook in ("app_initialize", "app_run", "app_uninitialize"):
        if inspect.isgeneratorfunction(getattr(cls, hook)) or inspect.iscoroutinefunction(getattr(cls, hook)):
            raise ModelError(f"{name}.{hook} yields or awaits, but a hook runs to its end")
    _warn_of_slips(cls, fields, [])
    return Spec(cls, False, fields, _PLUGIN_HOOKS, [])


def _fields(bases: list[type], nearby: Mapping[str, Any]) -> dict[str, Any]:
    hints = (item for base in bases for item in annotations_of(base, nearby).items())
    return {name: hint for name, hint in hints if (typing.get_origin(hint) or hint) is not typing.ClassVar}


def _warn_of_slips(cls: type, fields: dict[str, Any], handlers: list[str]) -> None:
    """Both are legal, and both are almost always mistakes."""
    for name, value in vars(cls).items():
        if (
            isinstance(value, list | dict | set | deque)
            and not value
            and name not in fields
            and name[0] != "_"
        ):
            advice = "has no annotation, so all LPs in a process share it; annotate it to give each its own"
            warnings.warn(f"{cls.__name__}.{name} {advice}", stacklevel=4)
    for name, hook in itertools.product(handlers, HOOKS):
        if sorted(name) == sorted(hook) and not hasattr(cls, hook):
            warnings.warn(f"{cls.__name__}.{name} handles events; did you mean {hook}?", stacklevel=4)


def annotations_of(cls: type, nearby: Mapping[str, Any]) -> dict[str, Any]:
    """A class's own annotations. One that names something only a type checker imports is Any."""
    scope = getattr(sys.modules.get(cls.__module__), "__dict__", {})
    hints = {}
    for name, annotation in inspect.get_annotations(cls).items():
        try:
            hints[name] = _resolve(annotation, scope, nearby)
        except NameError:
            hints[name] = Any
    return hints


def _resolve(annotation: Any, scope: dict[str, Any], nearby: Mapping[str, Any]) -> Any:
    """Evaluate whatever is written as a string in an annotation."""
    holder = type("holder", (), {"__annotations__": {"it": annotation}})
    return typing.get_type_hints(holder, scope, dict(nearby))["it"]


def _handlers(cls: type[LP], fields: dict[str, Any], nearby: Mapping[str, Any]) -> Iterator[Handler]:
    for name in dir(cls):
        function = inspect.getattr_static(cls, name)
        if not name.startswith("on_") or name in fields or not inspect.isfunction(function):
            continue
        where = f"{cls.__name__}.{name}"
        may_yield = issubclass(cls, SimPyLP) and name != "on_finish"
        if (inspect.isgeneratorfunction(function) and not may_yield) or inspect.iscoroutinefunction(function):
            raise ModelError(f"{where} yields or awaits, but a handler runs to its end: send to self.id")
        parameters = list(inspect.signature(function).parameters.values())[1:]
        required = [parameter for parameter in parameters if parameter.default is parameter.empty]
        if len(required) > (name not in HOOKS):
            raise ModelError(f"{where} must take {'only self' if name in HOOKS else 'self and a payload'}")
        if name in HOOKS or not parameters:
            yield Handler(name, function, False, (type(None),))
            continue
        annotation = parameters[0].annotation
        if annotation is inspect.Parameter.empty:
            yield Handler(name, function, True)
            continue
        try:
            accepts = _options(_resolve(annotation, inspect.unwrap(function).__globals__, nearby))
        except NameError as error:
            raise ModelError(f"the payload annotation of {where} is unknown: {error}") from None
        for option in accepts:
            if not isinstance(typing.get_origin(option) or option, type) or typing.is_typeddict(option):
                raise ModelError(f"{where} must annotate its payload with a class, not {option}")
        yield Handler(name, function, True, accepts)
