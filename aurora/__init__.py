from aurora.model.errors import ModelError
from aurora.model.lp import LP, Fifo, compiled
from aurora.model.model import Model
from aurora.model.values import each, shared
