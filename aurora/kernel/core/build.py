"""Compiles the core into one library."""

from typing import Any

from llvmlite import ir
from numba.core import types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from aurora.kernel import native
from aurora.kernel.core import builtins, rings, running, signals, speculating  # noqa: F401  (importing declares their functions)
from aurora.kernel.core.language import EXPORTS, FUNCTIONS, I64
from aurora.kernel.layout import BUILTINS

C_TYPES = {"i": I64, "f": ir.DoubleType()}


@global_compiler_lock  # type: ignore[untyped-decorator]
def build() -> native.Image:
    for dispatcher, signature in FUNCTIONS:
        dispatcher.compile(signature)
        dispatcher.disable_compile()
    library = cpu_target.target_context.codegen().create_library("core")
    module = library.create_ir_module("core")
    prototypes = {name: _wrap(library, module, name, name) for name in EXPORTS if name != "builtin"}
    for which, name in enumerate(BUILTINS):
        prototypes[f"builtin_{name}"] = _wrap(library, module, f"builtin_{name}", "builtin", I64(which))
    library.add_ir_module(module)
    library.finalize()
    return native.emit(library.get_llvm_str(), prototypes)


def _wrap(library: Any, module: Any, name: str, export: str, *fixed: Any) -> str:
    """Define a C function of words and doubles that calls a compiled one, and return its prototype."""
    dispatcher, signature = EXPORTS[export]
    compiled = dispatcher.overloads[signature.args]
    library.add_linking_library(compiled.library)
    context = compiled.target_context
    given = signature.args[: len(signature.args) - len(fixed)]
    prototype = "".join("f" if type_ == types.float64 else "i" for type_ in (signature.return_type, *given))
    result, *parameters = (C_TYPES[code] for code in prototype)
    function = ir.Function(module, ir.FunctionType(result, parameters), native.PREFIX + name)
    builder = ir.IRBuilder(function.append_basic_block())

    arguments = [
        value if value.type == (wanted := context.get_value_type(type_)) else builder.inttoptr(value, wanted)
        for value, type_ in zip((*function.args, *fixed), signature.args, strict=True)
    ]
    callee = context.declare_function(module, compiled.fndesc)
    _, value = context.call_conv.call_function(
        builder, callee, signature.return_type, signature.args, arguments
    )
    if signature.return_type is types.none:
        value = I64(0)
    builder.ret(value if value.type == result else builder.zext(value, I64))
    return prototype
