"""What connects a writer to the run that it is part of."""

import contextlib
import threading
from collections.abc import Sequence
from dataclasses import dataclass

import grpc
from pulumi.runtime.proto import engine_pb2, engine_pb2_grpc


@dataclass(frozen=True)
class Operation:
    """What a writer is given for one resource's create, update or delete. Safe to use from any thread."""

    engine: engine_pb2_grpc.EngineStub
    urn: str
    cancelled: threading.Event
    context: str
    """The kubeconfig context, for resources that lie in one cluster."""
    neighbours: Sequence[str]
    """The contexts of the stack's other clusters with pools, for a resource that drains."""

    def progress(self, message: str) -> None:
        self._log(engine_pb2.INFO, message, ephemeral=True)

    def warn(self, message: str) -> None:
        self._log(engine_pb2.WARNING, message)

    def _log(self, severity: engine_pb2.LogSeverity.ValueType, message: str, *, ephemeral: bool = False) -> None:
        # An engine that has died must not keep a writer from taking its fences off.
        with contextlib.suppress(grpc.RpcError):
            self.engine.Log(
                engine_pb2.LogRequest(severity=severity, message=message, urn=self.urn, ephemeral=ephemeral)
            )
