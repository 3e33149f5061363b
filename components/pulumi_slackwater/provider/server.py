"""The plugin's process."""

import asyncio
import os
import sys
from importlib.metadata import version
from typing import Any

import grpc
from pulumi.provider.experimental.server import ProviderServicer
from pulumi.runtime.proto import provider_pb2_grpc

from pulumi_slackwater.provider.lifecycle import SlackwaterProvider
from slackwater.errors import SlackwaterError
from slackwater.gc_tuning import reduce_gc


class _Servicer(ProviderServicer):
    async def Delete(self, request: Any, context: Any) -> Any:  # noqa: N802
        try:
            return await super().Delete(request, context)
        except Exception as error:
            # The SDK adds a traceback to every error.
            if isinstance(error.__context__, SlackwaterError):
                await context.abort(grpc.StatusCode.UNKNOWN, str(error.__context__))
            raise


def main() -> None:
    addresses = [argument for argument in sys.argv[1:] if not argument.startswith("-")]
    if not addresses:
        sys.exit("This is a Pulumi plugin, which Pulumi starts. See `slackwater --help`.")
    reduce_gc()
    asyncio.run(_serve(addresses[-1]))


async def _serve(engine_address: str) -> None:
    engine = os.getppid()
    provider = SlackwaterProvider(engine_address)
    server = grpc.aio.server(options=[("grpc.max_receive_message_length", -1)])
    servicer = _Servicer(sys.argv[1:], version("slackwater"), provider, engine_address)
    provider_pb2_grpc.add_ResourceProviderServicer_to_server(servicer, server)
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    print(port, flush=True)
    try:
        # A killed engine does not stop its plugins, and a drain must not go on unattended.
        while os.getppid() == engine:
            await asyncio.sleep(0.2)
    finally:
        provider.stop()
        await server.stop(grace=None)
