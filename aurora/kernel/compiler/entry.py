"""Compiles one handler into a C function of the kernel and the LP's row, which returns 0 or fails."""

import warnings
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba.core import cgutils, errors
from numba.core.compiler_lock import global_compiler_lock

from aurora.kernel import native, shapes
from aurora.kernel.compiler import pipeline, session, words
from aurora.kernel.compiler.handles import Self
from aurora.kernel.compiler.lowering import DEPTH, SITE
from aurora.kernel.core.language import ADDRESS, I64, member, symbol
from aurora.kernel.faults import Failed, Fault
from aurora.kernel.layout import INLINE_BYTES, Event, Kernel
from aurora.kernel.program import Sort
from aurora.kernel.shapes import Shape, Shapes
from aurora.model.spec import Handler

# Numba's own copies of code that cannot be cached, which must stay loaded.
_live: list[Any] = []


def compile_handler(
    known: Shapes, sort: Sort, handler: Handler, shape: Shape | None, name: str, may_cache: bool
) -> native.Image | int:
    """An image that any process can load or, if the code points into this one, its address."""
    assert sort.row is not None
    given = (Self(sort.spec.cls, sort.row, known), *([] if shape is None else [words.type_of(shape, known)]))
    native.define(SITE)
    native.define(DEPTH)
    with global_compiler_lock, session.compiling(pipeline.Pipeline), warnings.catch_warnings():
        warnings.simplefilter("ignore", errors.NumbaWarning)
        try:
            callee, signature = session.resolve(handler.function, given, {})
        except errors.TypingError as error:
            reason, file, line = pipeline.located(error) or (str(error), None, None)
            reason = f"{sort.spec.name}.{handler.name} cannot compile: {reason}."
            hint = "Without @aurora.compiled, or with compile=False, the class runs as plain Python."
            raise Failed(Fault(f"{reason} {hint}", None, sort.spec.name, None, file, line)) from None
        compiled = callee.dispatcher.overloads[signature.args]
        library = compiled.target_context.codegen().create_library(name)
        library.add_linking_library(compiled.library)
        module = library.create_ir_module(name)
        _write_entry(module, native.PREFIX + name, compiled, shape)
        library.add_ir_module(module)
        library.finalize()
        image = _emit(library, name) if may_cache and not library.has_dynamic_globals else None
        if image and not _needs_numbas_loader(image):
            return image
        _live.append((library, callee.dispatcher))
        return int(library.get_pointer_to_function(native.PREFIX + name))


def _needs_numbas_loader(image: native.Image) -> bool:
    """Printing and recursion go through variables that only it fills in."""
    return b"NumbaEnv" in image.code or any(".numba." in name for name in image.imports)


def _emit(library: Any, name: str) -> native.Image:
    module = llvm.parse_assembly(library.get_llvm_str())
    module.link_in(llvm.parse_bitcode(native.core().header))
    return native.emit(module, {name: "iii"})


def _write_entry(module: Any, name: str, compiled: Any, shape: Shape | None) -> None:
    context, signature = compiled.target_context, compiled.signature
    function = ir.Function(module, ir.FunctionType(I64, [ADDRESS, ADDRESS]), name)
    builder = ir.IRBuilder(function.append_basic_block())
    kernel = function.args[0]
    arguments = [cgutils.pack_struct(builder, function.args)]
    if shape is not None:
        at = member(context, builder, Event, member(context, builder, Kernel, kernel, "event"), "first")
        if 8 * len(shapes.leaves(shape)) > INLINE_BYTES:
            at = builder.inttoptr(builder.load(at), ADDRESS)
        arguments.append(words.load(context, builder, at, signature.args[1]))
    arguments += [context.get_dummy_value()] * (len(signature.args) - len(arguments))
    callee = context.declare_function(module, compiled.fndesc)
    status, _ = context.call_conv.call_function(
        builder, callee, signature.return_type, signature.args, arguments
    )
    with builder.if_then(status.is_error, likely=False):
        raised = builder.select(status.is_user_exc, builder.ptrtoint(status.excinfoptr, I64), I64(0))
        builder.store(raised, member(context, builder, Kernel, kernel, "raised"))
        builder.store(builder.load(symbol(builder, SITE)), member(context, builder, Kernel, kernel, "site"))
        builder.store(I64(0), symbol(builder, SITE))
        builder.store(I64(0), symbol(builder, DEPTH))
        builder.ret(I64(1))
    builder.ret(I64(0))
