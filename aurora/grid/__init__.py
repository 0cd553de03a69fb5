"""Running a model from Python: in this process, on an embedded grid or on a standing one."""
