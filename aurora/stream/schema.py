"""The service's messages, compiled from its .proto."""

import tempfile
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from grpc_tools import protoc

from aurora.batch.records import BACKFILLS

PROTO = Path(__file__).with_name("simulation.proto")
SERVICE, METHOD = "dr_evt_grpc.SimulationService", "Session"
PORT = 50051
MOST_MESSAGE_BYTES = 128 << 20
# On the wire, plain "conservative" is DR_EVT's rule.
WIRE_BACKFILLS = {name: name for name in BACKFILLS} | {
    "conservative": "conservative-strict",
    "conservative-textbook": "conservative",
}


def _compile() -> dict[str, Any]:
    """Into a pool of their own, so that a program may also load DR_EVT's."""
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "descriptors")
        protoc.main(["protoc", f"--proto_path={PROTO.parent}", f"--descriptor_set_out={out}", PROTO.name])
        files = descriptor_pb2.FileDescriptorSet.FromString(out.read_bytes()).file
    return dict(message_factory.GetMessages(files, descriptor_pool.DescriptorPool()))


_classes = _compile()
ClientMessage, ServerMessage = _classes["dr_evt_grpc.ClientMessage"], _classes["dr_evt_grpc.ServerMessage"]
