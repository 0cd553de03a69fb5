"""A simulator of batch schedulers: as a Python class, an LP and a gRPC service."""

from aurora.batch.cluster import Cluster, Job, Ran
from aurora.batch.scheduler import Scheduler
from aurora.batch.traces import Trace, read_trace

__all__ = ["Cluster", "Job", "Ran", "Scheduler", "Trace", "read_trace"]
