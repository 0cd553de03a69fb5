"""Compiles the core into one library."""

from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba.core import compiler, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from aurora.kernel import native
from aurora.kernel.core import builtins, rings, running, signals, speculating  # noqa: F401  (importing declares their functions)
from aurora.kernel.core.language import FUNCTIONS, I64, Function, call, prototype_of
from aurora.kernel.layout import BUILTINS

# Calls of these would be a tenth of a light handler's time.
INLINED = ("send", "send_at", "random", "integers", "uniform", "exponential", "tally", "level")


@global_compiler_lock  # type: ignore[untyped-decorator]
def build() -> native.Image:
    library = cpu_target.target_context.codegen().create_library("core")
    doors = library.create_ir_module("core")
    for name, function in FUNCTIONS.items():
        _write_door(doors, name, function, _compile(library, function))
    prototypes = {name: _codes(each.signature) for name, each in FUNCTIONS.items() if each.is_exported}
    for which, name in enumerate(BUILTINS):
        _write_builtin(doors, name, which)
        prototypes[f"builtin_{name}"] = "iiiii"
    library.add_ir_module(doors)
    library.finalize()
    image = native.emit(module := llvm.parse_assembly(library.get_llvm_str()), prototypes)
    apart = [name for name, each in FUNCTIONS.items() if "noinline" in each.attributes]
    native.optimise(module, dict.fromkeys(apart, "available_externally") | dict.fromkeys(INLINED, "external"))
    image.header = module.as_bitcode()
    return image


def _codes(signature: Any) -> str:
    return "".join("f" if each == types.float64 else "i" for each in (signature.return_type, *signature.args))


def _compile(library: Any, function: Function) -> Any:
    flags, signature = compiler.Flags(), function.signature
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.forceinline = True
    flags.error_model, flags.nrt = "numpy", False
    contexts = cpu_target.typing_context, cpu_target.target_context
    return compiler.compile_extra(
        *contexts, function.python, signature.args, signature.return_type, flags, {}, library
    )


def _write_door(module: Any, name: str, function: Function, compiled: Any) -> None:
    """The C function, whose body is Numba's."""
    context, signature = compiled.target_context, function.signature
    door = ir.Function(module, prototype_of(context, signature), native.PREFIX + name)
    for attribute in function.attributes:
        door.attributes.add(attribute)
    builder, body = ir.IRBuilder(door.append_basic_block()), context.declare_function(module, compiled.fndesc)
    _, value = context.call_conv.call_function(
        builder, body, signature.return_type, signature.args, door.args
    )
    if signature.return_type is types.none:
        value = I64(0)
    builder.ret(builder.zext(value, I64) if signature.return_type == types.boolean else value)


def _write_builtin(module: Any, name: str, which: int) -> None:
    """`builtin`, with its last argument fixed."""
    parameters = module.globals[native.PREFIX + "builtin"].ftype.args[:-1]
    door = ir.Function(module, ir.FunctionType(I64, parameters), f"{native.PREFIX}builtin_{name}")
    builder = ir.IRBuilder(door.append_basic_block())
    builder.ret(call(builder, native.PREFIX + "builtin", I64, *door.args, I64(which)))
