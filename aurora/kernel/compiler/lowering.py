"""Numba's lowering, with our methods, our checks, and a note of the line at which a handler fails."""

import math
from typing import Any

from llvmlite import ir as llvm
from numba.core import cgutils, ir, types
from numba.core.lowering import Lower

from aurora.kernel import native
from aurora.kernel.compiler import attributes
from aurora.kernel.compiler.arithmetic import Arithmetic, is_float, is_int
from aurora.kernel.compiler.handles import Method, Self
from aurora.kernel.compiler.words import refuse
from aurora.kernel.core.language import I64, call, symbol
from aurora.model.reach import is_ours

# Points at "file:line" while a failure is on its way out of a handler.
SITE = native.PREFIX + "site"
TURNS_PER_POLL = 1024


class CheckedLower(Lower):
    @property
    def arithmetic(self) -> Arithmetic:
        return Arithmetic(self.context, self.builder)

    def operand(self, variable: Any) -> tuple[Any, Any]:
        return self.loadvar(variable.name), self.typeof(variable.name)

    def pre_block(self, block: Any) -> None:
        super().pre_block(block)
        self._label = next(label for label, each in self.blocks.items() if each is block)

    def pre_lower(self) -> None:
        super().pre_lower()
        self._turns = cgutils.alloca_once_value(self.builder, I64(0))

    def _poll_signals(self) -> None:
        builder = self.builder
        turns = builder.add(builder.load(self._turns), I64(1))
        builder.store(turns, self._turns)
        with builder.if_then(
            cgutils.is_null(builder, builder.and_(turns, I64(TURNS_PER_POLL - 1))), likely=False
        ):
            is_interrupted = call(builder, native.PREFIX + "is_interrupted", I64)
            self.arithmetic.fail_if(cgutils.is_not_null(builder, is_interrupted), RuntimeError, "interrupted")

    def lower_inst(self, inst: Any) -> None:
        # However blocks are numbered, every loop has a jump that leads to no higher number.
        if isinstance(inst, ir.Jump | ir.Branch) and min(inst.get_targets()) <= self._label:
            self._poll_signals()
        first, known = self.builder.block, len(self.function.blocks)
        if isinstance(inst, ir.SetAttr) and isinstance(owner := self.typeof(inst.target.name), Self):
            lp = self.loadvar(inst.target.name)
            attributes.assign(self.context, self.builder, owner, lp, inst.attr, *self.operand(inst.value))
        else:
            if isinstance(inst, ir.SetItem | ir.StaticSetItem):
                self._check_stored(self.typeof(inst.target.name), self.operand(inst.value))
            super().lower_inst(inst)
        if not isinstance(inst, ir.Return) and not is_ours(inst.loc.filename):
            self._mark_exits([first, *self.function.blocks[known:]], inst.loc)

    def _mark_exits(self, blocks: list[Any], loc: Any) -> None:
        """Every return that an instruction emits is a failure. Marking those costs success nothing."""
        for block in blocks:
            if isinstance(block.terminator, llvm.Ret):
                builder = llvm.IRBuilder(block)
                builder.position_before(block.terminator)
                text = self.context.insert_const_string(self.module, f"{loc.filename}:{loc.line}")
                site = symbol(builder, SITE)
                inner = builder.load(site)
                builder.store(
                    builder.select(cgutils.is_null(builder, inner), builder.ptrtoint(text, I64), inner), site
                )

    def _check_stored(self, container: Any, value: tuple[Any, Any]) -> None:
        """Check a value on its way into an array of ints."""
        item = container.dtype if isinstance(container, types.Array | types.List) else None
        if not isinstance(item, types.Integer):
            return
        if is_int(value[1]):
            self.arithmetic.narrow(self.arithmetic.whole(value), item)
        elif is_float(getattr(value[1], "dtype", value[1])):
            self.arithmetic.fail_if(cgutils.true_bit, TypeError, f"an array of {item} was given a float")

    def lower_assign(self, ty: Any, inst: Any) -> Any:
        if getattr(ty, "dtype", ty) == types.float32 and not isinstance(ty, types.Callable | types.DTypeSpec):
            raise refuse("float32 arithmetic differs between Numba and NumPy; use float64")
        # A variable that holds ints and floats by turns is a float here.
        if isinstance(inst.value, ir.Var) and is_float(ty) and is_int(self.typeof(inst.value.name)):
            self.arithmetic.check_exact(self.arithmetic.whole(self.operand(inst.value)))
        return super().lower_assign(ty, inst)

    def lower_binop(self, resty: Any, expr: Any, op: Any) -> Any:
        left, right = self.operand(expr.lhs), self.operand(expr.rhs)
        result = self.arithmetic.binary(op, left, right, resty)
        return super().lower_binop(resty, expr, op) if result is None else result

    def lower_expr(self, resty: Any, expr: Any) -> Any:
        result = None
        if expr.op == "unary":
            result = self.arithmetic.unary(expr.fn, self.operand(expr.value), resty)
        elif expr.op == "getattr" and not isinstance(resty, types.BoundFunction):
            value, owner = self.operand(expr.value)
            if isinstance(owner, types.BaseNamedTuple) and expr.attr not in (*owner.fields, "__class__"):
                result = attributes.class_member(
                    self.context, self.builder, owner, value, owner.instance_class, expr.attr
                )
        return super().lower_expr(resty, expr) if result is None else result

    def _lower_call_normal(self, fnty: Any, expr: Any, signature: Any) -> Any:
        if isinstance(fnty, Method):
            values = self.fold_call_args(fnty, signature, expr.args, expr.vararg, expr.kws)
            result = fnty.emitters[signature.args](
                self.context, self.builder, self.loadvar(expr.func.name), *values
            )
            return None if signature.return_type == types.none else result

        function = (
            fnty.instance_type if isinstance(fnty, types.NumberClass) else getattr(fnty, "typing_key", None)
        )
        operands = [self.operand(variable) for variable in (*expr.args, *dict(expr.kws).values())]
        if expr.vararg or not operands or not all(is_int(type_) or is_float(type_) for _, type_ in operands):
            return super()._lower_call_normal(fnty, expr, signature)
        result = self.arithmetic.call(function, operands, signature.return_type)
        if result is None:
            result = super()._lower_call_normal(fnty, expr, signature)
        if getattr(function, "__module__", None) == math.__name__ and signature.return_type == types.float64:
            self.arithmetic.check_domain(result, [self.arithmetic.real(operand) for operand in operands])
        return result
