"""Compiles the core into one library."""

from typing import Any

import llvmlite.binding as llvm
from numba.core import types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from aurora.kernel import native
from aurora.kernel.core import builtins, rings, running, signals, speculating  # noqa: F401  (importing declares their functions)
from aurora.kernel.core.language import EXPORTS, FUNCTIONS, I64, KEPT_APART, define
from aurora.kernel.layout import BUILTINS

# Calls of these would be a tenth of a light handler's time.
INLINED = ("send", "send_at", "random", "integers", "uniform", "exponential", "tally", "level")


@global_compiler_lock  # type: ignore[untyped-decorator]
def build() -> native.Image:
    for dispatcher, signature in FUNCTIONS:
        dispatcher.compile(signature)
        dispatcher.disable_compile()
    library = cpu_target.target_context.codegen().create_library("core")
    doors = library.create_ir_module("core")
    prototypes = {name: _wrap(library, doors, name, name) for name in EXPORTS if name != "builtin"}
    for which, name in enumerate(BUILTINS):
        prototypes[f"builtin_{name}"] = _wrap(library, doors, f"builtin_{name}", "builtin", I64(which))
    prototypes |= {name: _prototype(each.return_type, *each.args) for name, each in KEPT_APART.items()}
    library.add_ir_module(doors)
    library.finalize()
    image = native.emit(module := llvm.parse_assembly(library.get_llvm_str()), prototypes)
    linkages = dict.fromkeys(KEPT_APART, "available_externally") | dict.fromkeys(INLINED, "external")
    native.optimise(module, linkages)
    image.header = module.as_bitcode()
    return image


def _prototype(*result_and_parameters: Any) -> str:
    return "".join("f" if type_ == types.float64 else "i" for type_ in result_and_parameters)


def _wrap(library: Any, module: Any, name: str, export: str, *fixed: Any) -> str:
    """Define a C function of words and doubles that calls a compiled one, and return its prototype."""
    dispatcher, signature = EXPORTS[export]
    compiled = dispatcher.overloads[signature.args]
    library.add_linking_library(compiled.library)
    function = define(compiled.target_context, module, native.PREFIX + name, compiled, *fixed)
    return _prototype(signature.return_type, *signature.args[: len(function.args)])
