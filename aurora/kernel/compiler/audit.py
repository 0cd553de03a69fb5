"""Refuses typed code that Numba would compile to something other than what Python does."""

import operator
from typing import Any

from numba.core import errors, ir, ir_utils, types
from numba.core.compiler_machinery import AnalysisPass, register_pass

from aurora.kernel.compiler.arithmetic import COMPARISONS, is_int
from aurora.kernel.compiler.handles import Neighbors
from aurora.kernel.compiler.words import refuse

_ORDERINGS = ("argsort", "argpartition", "partition")


def _is_narrow(type_: Any) -> bool:
    return (
        isinstance(type_, types.Array) and is_int(type_.dtype) and type_.dtype.name not in ("int64", "bool")
    )


def _check_operator(expr: Any, operands: list[Any], result: Any) -> None:
    if expr.fn in (operator.is_, operator.is_not):
        if all(isinstance(each, types.Number | types.IntEnumMember) for each in operands):
            raise refuse("compiled numbers and IntEnums have no identity; compare them with ==")
    elif any(isinstance(each, Neighbors) for each in operands) and expr.fn not in (
        operator.contains,
        operator.not_,
    ):
        raise refuse("self.neighbors is a sequence, and takes no operators; index it or loop over it")
    elif expr.fn in (operator.add, operator.iadd, operator.sub) and operands == [types.boolean] * 2:
        raise refuse("Python's and NumPy's booleans add differently; wrap one in int()")
    elif expr.fn is operator.invert and operands == [types.boolean]:
        raise refuse("~ of a boolean differs between Python and NumPy; write `not`")
    elif expr.op == "binop" and expr.fn not in COMPARISONS and any(map(is_int, operands)):
        for array in filter(_is_narrow, operands):
            if isinstance(result, types.Array) and is_int(result.dtype):
                raise refuse(
                    f"NumPy would keep this in {array.dtype} and Numba would not; use .astype(np.int64)"
                )


@register_pass(mutates_CFG=False, analysis_only=True)
class Audit(AnalysisPass):
    _name = "aurora_audit"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for inst in block.find_insts(ir.Assign):
                try:
                    self._check(state, inst.value, state.typemap[inst.target.name])
                except errors.TypingError as error:
                    error.loc = inst.loc
                    raise
        return False

    def _check(self, state: Any, expr: Any, result: Any) -> None:
        if types.float32 in (result, result.dtype if isinstance(result, types.Array) else None):
            raise refuse("float32 arithmetic differs between Numba and NumPy; use float64")
        if isinstance(result, types.NumpyFlatType):
            raise refuse(".flat checks no bounds in compiled code; use .ravel()")
        if not isinstance(expr, ir.Expr):
            return
        if expr.op in ("binop", "inplace_binop", "unary"):
            variables = [expr.value] if expr.op == "unary" else [expr.lhs, expr.rhs]
            _check_operator(expr, [types.unliteral(state.typemap[each.name]) for each in variables], result)
        elif expr.op == "call":
            callee = ir_utils.guard(ir_utils.get_definition, state.func_ir, expr.func)
            name = getattr(getattr(callee, "value", None), "__name__", None) or getattr(callee, "attr", None)
            kind = state.typemap[dict(expr.kws)["kind"].name] if "kind" in dict(expr.kws) else None
            is_stable = getattr(kind, "literal_value", None) in ("mergesort", "stable")
            if name in _ORDERINGS and isinstance(result, types.Array) and not is_stable:
                raise refuse(f'{name}() may order ties in any way; use argsort(kind="mergesort")')
