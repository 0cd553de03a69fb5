"""The batch scheduler as a gRPC service, and its client."""

import importlib.util

if importlib.util.find_spec("grpc_tools") is None:
    raise ModuleNotFoundError("this needs gRPC, from Aurora's extra `stream`: pip install grpcio-tools")
