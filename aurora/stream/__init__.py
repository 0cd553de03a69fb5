"""The batch scheduler as a gRPC service, and its client."""
