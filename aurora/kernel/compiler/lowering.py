"""Numba's lowering, with our methods, our checks, and a note of the line at which a handler fails."""

import functools
import math
from typing import Any

from llvmlite import ir as llvm
from numba.core import cgutils, ir, types, typing
from numba.core.lowering import Lower
from numba.cpython.listobj import ListInstance

from aurora.kernel import native
from aurora.kernel.compiler import attributes
from aurora.kernel.compiler.arithmetic import Arithmetic, is_float, is_int, is_number
from aurora.kernel.compiler.handles import Method, Neighbors, Self
from aurora.kernel.core.language import I64, call, symbol
from aurora.model.reach import is_ours

# Points at "file:line" while a failure is on its way out of a handler.
SITE = native.PREFIX + "site"
# Counts the recursive calls under way.
DEPTH = native.PREFIX + "depth"
MOST_CALLS = 1000
TURNS_PER_POLL = 1024


@functools.cache
def _on_a_copy(in_place: Any) -> Any:
    return lambda array, other: in_place(array, other.copy())


class CheckedLower(Lower):
    @property
    def arithmetic(self) -> Arithmetic:
        return Arithmetic(self.context, self.builder)

    def operand(self, variable: Any) -> tuple[Any, Any]:
        return self.loadvar(variable.name), self.typeof(variable.name)

    def _present(self, operand: tuple[Any, Any]) -> tuple[Any, Any]:
        """A number that may be None as a number, so that the checks see it. None fails."""
        value, type_ = operand
        if isinstance(type_, types.Optional) and is_number(type_.type):
            return self.context.cast(self.builder, value, type_, type_.type), type_.type
        return operand

    def _operands(self, expr: Any, *variables: Any) -> list[tuple[Any, Any]]:
        operands = [self.operand(variable) for variable in variables]
        takes_numbers = all(map(is_number, self.fndesc.calltypes[expr].args))
        return [self._present(operand) for operand in operands] if takes_numbers else operands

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
        value = self._present(value)
        if isinstance(value[1], types.BaseTuple):
            for part in self._parts(value):
                self._check_stored(container, part)
        elif isinstance(value[1], types.List):
            items = ListInstance(self.context, self.builder, value[1], value[0])
            with cgutils.for_range(self.builder, items.size) as loop:
                self._check_stored(container, (items.getitem(loop.index), value[1].dtype))
        elif is_int(value[1]):
            self.arithmetic.narrow(self.arithmetic.whole(value), item)
        elif is_float(getattr(value[1], "dtype", value[1])):
            self.arithmetic.fail_if(cgutils.true_bit, TypeError, f"an array of {item} was given a float")

    def lower_assign(self, ty: Any, inst: Any) -> Any:
        # A variable, or a function's result, that is an int and a float by turns is a float here.
        source = (
            inst.value.value if isinstance(inst.value, ir.Expr) and inst.value.op == "cast" else inst.value
        )
        wanted = ty if source is inst.value else self.fndesc.restype
        if isinstance(source, ir.Var) and self.typeof(source.name) != wanted:
            self._check_widened(self.operand(source), wanted)
        return super().lower_assign(ty, inst)

    def _check_widened(self, value: tuple[Any, Any], wanted: Any) -> None:
        if isinstance(value[1], types.BaseTuple) and isinstance(wanted, types.BaseTuple):
            for part, item in zip(self._parts(value), wanted, strict=True):
                self._check_widened(part, item)
        elif is_int(value[1]) and is_float(wanted):
            self.arithmetic.check_exact(self.arithmetic.whole(value))

    def _parts(self, value: tuple[Any, Any]) -> list[tuple[Any, Any]]:
        return list(zip(cgutils.unpack_tuple(self.builder, value[0], len(value[1])), value[1], strict=True))

    def lower_binop(self, resty: Any, expr: Any, op: Any) -> Any:
        left, right = self._operands(expr, expr.lhs, expr.rhs)
        is_in_place = expr.op == "inplace_binop" and isinstance(left[1], types.Array)
        if is_in_place and isinstance(right[1], types.Array) and right[1].mutable:
            # The two may overlap, which NumPy allows for and Numba does not.
            both = typing.signature(resty, left[1], right[1])
            return self.context.compile_internal(self.builder, _on_a_copy(op), both, [left[0], right[0]])
        result = self.arithmetic.binary(op, left, right, resty)
        return super().lower_binop(resty, expr, op) if result is None else result

    def _has_neighbors(self, variable: Any) -> Any:
        return cgutils.is_not_null(
            self.builder, self.context.make_helper(self.builder, *self.operand(variable)[::-1]).nitems
        )

    def _lower_call_RecursiveCall(self, fnty: Any, expr: Any, signature: Any) -> Any:
        """Running out of stack would end the process."""
        depth = symbol(self.builder, DEPTH)
        is_deep = self.builder.icmp_signed(
            ">", self.builder.atomic_rmw("add", depth, I64(1), "monotonic"), I64(MOST_CALLS)
        )
        self.arithmetic.fail_if(is_deep, RecursionError, "maximum recursion depth exceeded")
        result = super()._lower_call_RecursiveCall(fnty, expr, signature)
        self.builder.atomic_rmw("sub", depth, I64(1), "monotonic")
        return result

    def lower_expr(self, resty: Any, expr: Any) -> Any:
        result = None
        if expr.op == "unary" and isinstance(self.typeof(expr.value.name), Neighbors):
            result = self.builder.not_(self._has_neighbors(expr.value))
        elif expr.op == "unary":
            result = self.arithmetic.unary(expr.fn, self._operands(expr, expr.value)[0], resty)
        elif expr.op == "build_list":
            for item in expr.items:
                self._check_widened(self.operand(item), resty.dtype)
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
        operands = self._operands(expr, *expr.args, *dict(expr.kws).values())
        if function in (min, max):
            operands = [self._present(operand) for operand in operands]
        if function is bool and operands and isinstance(operands[0][1], Neighbors):
            return self._has_neighbors(expr.args[0])
        if isinstance(fnty, types.BoundFunction) and "fill" in str(function) and operands:
            self._check_stored(fnty.this, operands[0])
        if expr.vararg or not operands or not all(is_number(type_) for _, type_ in operands):
            return super()._lower_call_normal(fnty, expr, signature)
        result = self.arithmetic.call(function, operands, signature.return_type)
        if result is None:
            result = super()._lower_call_normal(fnty, expr, signature)
        if getattr(function, "__module__", None) == math.__name__ and signature.return_type == types.float64:
            self.arithmetic.check_domain(result, [self.arithmetic.real(operand) for operand in operands])
        return result
