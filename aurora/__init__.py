"""Parallel discrete event simulation on a desktop grid."""

from aurora.grid.progress import Progress
from aurora.grid.result import Result
from aurora.grid.running import run
from aurora.grid.summary import Level, Tally
from aurora.model.errors import ModelError
from aurora.model.lp import LP, Fifo, compiled
from aurora.model.model import Model
from aurora.model.values import each, shared
from aurora.protocol.core import GridError

__all__ = [
    "LP",
    "Fifo",
    "GridError",
    "Level",
    "Model",
    "ModelError",
    "Progress",
    "Result",
    "Tally",
    "compiled",
    "each",
    "run",
    "shared",
]
