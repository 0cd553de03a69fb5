"""Parallel discrete event simulation on a desktop grid."""

from aurora import pool
from aurora.experiments.outcome import FailedRun, Sweep
from aurora.experiments.sweeping import sweep
from aurora.grid.handle import Run, submit
from aurora.grid.progress import Progress
from aurora.grid.result import Result
from aurora.grid.running import run
from aurora.grid.summary import Level, Tally
from aurora.model.errors import ModelError
from aurora.model.lp import LP, Fifo, compiled
from aurora.model.model import Model
from aurora.model.native import native_plugin
from aurora.model.plugin import Client, Message, PDESPlugin
from aurora.model.processes import SimPyLP
from aurora.model.serializing import Deserializer, Serializer
from aurora.model.simpkg import SimPkg
from aurora.model.tasks import TaskClient, TaskParallelPlugin
from aurora.model.values import each, shared
from aurora.protocol.core import GridError
from aurora.sessions.lockstep import FeederLost, Lockstep
from aurora.sessions.session import Session

__all__ = [
    "LP",
    "Client",
    "Deserializer",
    "FailedRun",
    "FeederLost",
    "Fifo",
    "GridError",
    "Level",
    "Lockstep",
    "Message",
    "Model",
    "ModelError",
    "PDESPlugin",
    "Progress",
    "Result",
    "Run",
    "Serializer",
    "Session",
    "SimPkg",
    "SimPyLP",
    "Sweep",
    "Tally",
    "TaskClient",
    "TaskParallelPlugin",
    "compiled",
    "each",
    "native_plugin",
    "pool",
    "run",
    "shared",
    "submit",
    "sweep",
]
