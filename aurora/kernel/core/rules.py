"""Reporting a broken rule. Whoever calls the core looks at `kernel.rule` afterwards."""

from aurora.kernel.core.language import seldom
from aurora.kernel.layout import Kernel


@seldom
def broken(kernel: Kernel, rule: int, culprit: int, given: float, wanted: float) -> int:
    # C code runs on after its first mistake.
    if kernel.rule == 0:
        kernel.rule, kernel.culprit, kernel.given, kernel.wanted = rule, culprit, given, wanted
    return 0
