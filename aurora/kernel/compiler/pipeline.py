"""Numba's pipeline, with a pass that resolves the modeller's names and with errors in plain words."""

import dis
import inspect
import re
import traceback
from collections.abc import Iterator
from enum import Enum
from typing import Any

from numba.core import analysis, errors, ir, ir_utils
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.typed_passes import NativeLowering, NopythonTypeInference
from numba.core.untyped_passes import InlineClosureLikes

from aurora.kernel import shapes
from aurora.kernel.compiler import session
from aurora.kernel.compiler.arithmetic import checked_sum
from aurora.kernel.compiler.audit import Audit
from aurora.kernel.compiler.lowering import CheckedLower
from aurora.kernel.compiler.words import MARK, class_of, refuse
from aurora.model.reach import codes, is_ours, is_platform

_LOCATED = re.compile(f"{MARK}(?P<reason>[^\0]*)\1(?P<file>[^\0]*):(?P<line>\\d+)\0")
_UNLOCATED = re.compile(f"{MARK}([^\0]*)\0")
_UNBOUND = "a local variable was read before it was given a value"


def _check_bound(is_bound: bool) -> None:
    if not is_bound:
        raise UnboundLocalError(_UNBOUND)


def _is_namespace(value: Any) -> bool:
    """Whether it is a module or class of the modeller's, whose attributes are read as it compiles."""
    if inspect.ismodule(value):
        return not is_platform(value.__name__)
    is_typed = isinstance(value, type) and issubclass(value, tuple | Enum | BaseException)
    return isinstance(value, type) and not is_typed and not is_platform(value.__module__)


def _usable(value: Any, name: str) -> Any:
    """What compiled code gets in place of a global."""
    owner = getattr(value, "__self__", None)
    homes = (
        [value.__name__]
        if inspect.ismodule(value)
        else [getattr(value, "__module__", ""), type(owner).__module__]
    )
    if any(str(home).startswith("numpy.random") or home == "random" for home in homes):
        raise refuse(f"{name} is a random generator shared by all LPs; draw from self.rng")
    if value is super:
        raise refuse("super() cannot compile; name the class, as in Base.on_start(self)")
    if value is sum:
        return session.dispatcher(checked_sum)
    if inspect.isfunction(value) and not is_platform(value.__module__):
        return session.dispatcher(value)
    if _is_namespace(value):
        return None
    session.constant_type(value, name)
    return value


def _read_before_written(blocks: dict[int, Any]) -> set[str]:
    """The variables that some path from the entry reads before it has assigned them."""
    found = analysis.compute_use_defs(blocks)
    live, size = {label: set(found.usemap[label]) for label in blocks}, -1
    while size != (size := sum(map(len, live.values()))):
        for label, block in blocks.items():
            for successor in block.terminator.get_targets():
                live[label] |= live[successor] - found.defmap[label]
    return live[min(blocks)]


@register_pass(mutates_CFG=False, analysis_only=False)
class Prepare(FunctionPass):
    _name = "aurora_prepare"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        blocks = state.func_ir.blocks
        known: dict[str, Any] = {}
        definitions = ir_utils.build_definitions(blocks)
        self._argument_classes = {
            name: cls
            for name, type_ in zip(state.func_ir.arg_names, state.args, strict=True)
            if len(definitions[name]) == 1 and (cls := class_of(type_))
        }
        for label in ir_utils.find_topo_order(blocks):
            block = blocks[label]
            block.body = [new for inst in block.body for new in self._resolve(inst, block.scope, known)]
        self._guard_unbound(blocks)
        state.func_ir._definitions = ir_utils.build_definitions(blocks)
        return True

    def _resolve(self, inst: Any, scope: Any, known: dict[str, Any]) -> Iterator[Any]:
        value = inst.value if isinstance(inst, ir.Assign) else None
        try:
            if isinstance(value, ir.Const) and isinstance(value.value, int | tuple):
                session.constant_type(value.value, repr(value.value))
            elif isinstance(value, ir.Global | ir.FreeVar):
                if value.value is ir.UNDEFINED:
                    raise refuse(f"the name {value.name} is not defined")
                self._bind(inst, value.name, value.value, known)
            elif isinstance(value, ir.Expr) and value.op == "getattr" and value.value.name in known:
                owner = known[value.value.name]
                if _is_namespace(owner) or inspect.ismodule(owner):
                    if not hasattr(owner, value.attr):
                        raise refuse(f"{owner.__name__} has no attribute {value.attr}")
                    self._bind(inst, f"{owner.__name__}.{value.attr}", getattr(owner, value.attr), known)
            elif isinstance(value, ir.Expr) and value.op == "call":
                if "key" in dict(value.kws) and known.get(value.func.name, sorted) in (sorted, min, max):
                    raise refuse(
                        "key= would not keep ties in Python's order; compare tuples (key, index) instead"
                    )
                if known.get(value.func.name) is isinstance:
                    self._decide_isinstance(inst, known)
                yield from self._fill_defaults(value, known.get(value.func.name), scope)
            elif isinstance(value, ir.Expr) and value.op == "build_tuple":
                classes = tuple(known.get(item.name) for item in value.items)
                if all(isinstance(cls, type) for cls in classes):
                    known[inst.target.name] = classes
        except errors.TypingError as error:
            error.loc = inst.loc
            raise
        yield inst

    def _bind(self, inst: Any, name: str, value: Any, known: dict[str, Any]) -> None:
        if inst.target.is_temp:
            known[inst.target.name] = value
        usable = _usable(value, name)
        if usable is not value or isinstance(inst.value, ir.Expr):
            inst.value = ir.Global(f"<{name}>", usable, inst.loc)

    def _decide_isinstance(self, inst: Any, known: dict[str, Any]) -> None:
        """An argument's class is known already, so the branches for other payloads need not compile."""
        value, classes = (variable.name for variable in inst.value.args)
        if value in self._argument_classes and classes in known:
            inst.value = ir.Const(issubclass(self._argument_classes[value], known[classes]), inst.loc)

    def _fill_defaults(self, call: Any, cls: Any, scope: Any) -> Iterator[Any]:
        """Numba ignores the defaults of a NamedTuple."""
        if not shapes.is_named_tuple(cls) or call.vararg:
            return
        call.kws = list(call.kws)
        for name, default in cls._field_defaults.items():
            if name not in (*cls._fields[: len(call.args)], *dict(call.kws)):
                variable = scope.make_temp(call.loc)
                call.kws.append((name, variable))
                yield ir.Assign(ir.Global(f"<{name}>", default, call.loc), variable, call.loc)

    def _guard_unbound(self, blocks: dict[int, Any]) -> None:
        """Numba reads a variable that was never assigned as zero."""
        entry, doubtful = blocks[min(blocks)], _read_before_written(blocks)
        scope, loc = entry.scope, entry.loc
        flags = {name: scope.redefine("is_bound", loc) for name in sorted(doubtful) if name[0] != "$"}
        for block in blocks.values():
            body = [ir.Assign(ir.Const(False, loc), flag, loc) for flag in flags.values() if block is entry]
            for inst in block.body:
                is_assign = isinstance(inst, ir.Assign)
                read = [var.name for var in inst.list_vars() if not (is_assign and var is inst.target)]
                for flag in (flags[name] for name in read if name in flags):
                    check, at = scope.make_temp(inst.loc), inst.loc
                    body.append(
                        ir.Assign(ir.Global("<check>", session.dispatcher(_check_bound), at), check, at)
                    )
                    body.append(ir.Assign(ir.Expr.call(check, [flag], (), at), scope.make_temp(at), at))
                body.append(inst)
                if is_assign and inst.target.name in flags:
                    body.append(ir.Assign(ir.Const(True, inst.loc), flags[inst.target.name], inst.loc))
            block.body = body


@register_pass(mutates_CFG=True, analysis_only=False)
class CheckedLowering(NativeLowering):
    _name = "aurora_lowering"

    @property
    def lowering_class(self) -> type:
        return CheckedLower


class Pipeline(CompilerBase):
    def define_pipelines(self) -> list[Any]:
        manager = DefaultPassBuilder.define_nopython_pipeline(self.state)
        manager.passes = [(CheckedLowering if p is NativeLowering else p, name) for p, name in manager.passes]
        manager.add_pass_after(Prepare, InlineClosureLikes)
        manager.add_pass_after(Audit, NopythonTypeInference)
        manager.finalize()
        return [manager]

    def compile_extra(self, function: Any) -> Any:
        code = function.__code__
        for instruction in (each for part in codes(code) for each in dis.get_instructions(part)):
            if instruction.opname == "PUSH_EXC_INFO":
                reason = "try and with cannot compile, as they would catch what only compiled code raises"
                raise refuse(f"{reason}\1{code.co_filename}:{code.co_firstlineno}")
        if "@pytest_ar" in code.co_names:
            reason = "pytest has rewritten an assert here; put PYTEST_DONT_REWRITE in the module's docstring"
            raise refuse(f"{reason}\1{code.co_filename}:{code.co_firstlineno}")
        try:
            return super().compile_extra(function)
        except errors.ForceLiteralArg:
            raise
        except Exception as error:
            if located(error) or is_ours(code.co_filename):
                raise
            loc = getattr(error, "loc", None)
            named = re.search(re.escape(code.co_filename) + r'(?:", line | \()(\d+)', str(error))
            line = loc.line if loc and loc.filename == code.co_filename else named and named[1]
            raise refuse(f"{_summary(error)}\1{code.co_filename}:{line or code.co_firstlineno}") from error


def located(error: Exception) -> tuple[str, str, int] | None:
    """The reason, file and line of the innermost function that could not compile."""
    match = _LOCATED.search(str(error))
    return (match["reason"], match["file"], int(match["line"])) if match else None


def _summary(error: Exception) -> str:
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
    if ours := _UNLOCATED.search(text):
        return ours[1]
    if (
        isinstance(error, AttributeError)
        and "npydecl" in traceback.extract_tb(error.__traceback__)[-1].filename
    ):
        # Numba itself stumbles over this, with no line and no explanation.
        return "an operator such as += would put floats in an array of ints"
    if "yield in a closure" in text:
        return "a generator expression needs brackets here, as in sum([len(queue) for queue in queues])"
    if missing := re.search(
        r"No implementation of function \S+<.*?>\S* found for signature:\s+>>> (.*)", text
    ):
        return f"there is no compiled form of {missing[1]}"
    lines = [line.strip() for line in text.splitlines() if line.strip() and not line.startswith("Failed in ")]
    return re.sub(r",? defined at .*", "", lines[0]).rstrip(".") if lines else type(error).__name__
