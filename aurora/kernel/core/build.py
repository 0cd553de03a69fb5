"""Compiles the core into one library."""

from typing import Any

from llvmlite import ir
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from aurora.kernel import native
from aurora.kernel.core import builtins, rings, running, signals, speculating  # noqa: F401  (importing declares their functions)
from aurora.kernel.core.language import EXPORTS, FUNCTIONS, I64, define
from aurora.kernel.layout import BUILTINS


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
    function = define(compiled.target_context, module, native.PREFIX + name, compiled, *fixed)
    types = (function.ftype.return_type, *function.ftype.args)
    return "".join("f" if type_ == ir.DoubleType() else "i" for type_ in types)
