"""Check, diff, create, update and delete, the same for every type of resource."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
from pulumi.provider.experimental import provider as rpc
from pulumi.runtime.proto import engine_pb2_grpc

from pulumi_slackwater.cluster_ids import check_pins
from pulumi_slackwater.protocol import (
    BOOKKEEPING,
    CLUSTERS,
    FACTS,
    FAILURE,
    KEEP,
    NEIGHBOURS,
    PENDING,
)
from pulumi_slackwater.provider.handlers import HANDLERS, Handler, Operation
from pulumi_slackwater.provider.properties import Properties, detailed_diff, plain_map, wrapped_map
from slackwater.errors import PartlyWrittenError, SlackwaterError

# A drain holds its thread for minutes, and a reclaim must never queue behind one.
_THREADS = 256


class SlackwaterProvider(rpc.Provider):
    """Diffs without reading a cluster: the program has just read it, and says in the inputs what needs a write."""

    def __init__(self, engine_address: str) -> None:
        self._engine = engine_pb2_grpc.EngineStub(grpc.insecure_channel(engine_address))
        self._threads = ThreadPoolExecutor(_THREADS)
        self._cancelled = threading.Event()

    async def configure(self, request: rpc.ConfigureRequest) -> rpc.ConfigureResponse:
        return rpc.ConfigureResponse(accept_secrets=True, supports_preview=True)

    async def check(self, request: rpc.CheckRequest) -> rpc.CheckResponse:
        if KEEP in request.new_inputs:
            # Drop the facts, so that the policy pack does not judge an earlier plan again.
            kept = {key: value for key, value in request.old_inputs.items() if key != FACTS}
            return rpc.CheckResponse(inputs=kept | {KEEP: request.new_inputs[KEEP]})
        return rpc.CheckResponse(inputs=request.new_inputs)

    async def diff(self, request: rpc.DiffRequest) -> rpc.DiffResponse:
        found = detailed_diff(plain_map(request.old_state), plain_map(request.new_inputs))
        properties = sorted({path.partition("[")[0] for path in found})
        return rpc.DiffResponse(changes=bool(found), diffs=properties, detailed_diff=found)

    async def create(self, request: rpc.CreateRequest) -> rpc.CreateResponse:
        state = await self._apply(request.urn, request.properties, None, preview=request.preview)
        return rpc.CreateResponse(resource_id=request.name, properties=state)

    async def update(self, request: rpc.UpdateRequest) -> rpc.UpdateResponse:
        return rpc.UpdateResponse(await self._apply(request.urn, request.news, request.olds, preview=request.preview))

    async def delete(self, request: rpc.DeleteRequest) -> None:
        handler, state = _handler(request.urn), plain_map(request.properties)
        await self._in_thread(check_pins, state.get(CLUSTERS, {}))
        await self._in_thread(handler.remove, handler.decode(state), self._operation(request.urn, state))

    async def cancel(self) -> None:
        self._cancelled.set()

    def stop(self) -> None:
        """Cancel what is under way, and wait until it has tidied up."""
        self._cancelled.set()
        self._threads.shutdown(cancel_futures=True)

    async def _apply(self, urn: str, news: Properties, olds: Properties | None, *, preview: bool) -> Properties:
        state = {key: value for key, value in news.items() if key not in BOOKKEEPING}
        if preview:
            return state
        handler, inputs = _handler(urn), plain_map(news)
        previous = handler.decode(plain_map(olds)) if olds else None
        goal = handler.decode(inputs)
        failure = {}
        try:
            achieved = await self._in_thread(handler.apply, goal, previous, self._operation(urn, inputs))
        except PartlyWrittenError as error:
            achieved, failure = error.achieved, {FAILURE: str(error)}
        except SlackwaterError as error:
            # A failed step would stop the engine from starting others, another cluster's reclaim among them. So the
            # failure goes into the state, the program ends the run with it, and the next run tries again.
            return (olds or state) | wrapped_map({FAILURE: str(error)})
        outputs = {key: value for key, value in handler.encode(achieved).items() if key != PENDING} | failure
        location = {key: state[key] for key in ("context", CLUSTERS) if key in state}
        return location | wrapped_map(outputs)

    def _operation(self, urn: str, properties: dict[str, Any]) -> Operation:
        return Operation(
            self._engine, urn, self._cancelled, properties.get("context", ""), properties.get(NEIGHBOURS, ())
        )

    async def _in_thread(self, function: Callable[..., Any], *arguments: object) -> Any:
        return await asyncio.get_running_loop().run_in_executor(self._threads, function, *arguments)


def _handler(urn: str) -> Handler[Any]:
    return HANDLERS[urn.split("::")[2].rpartition("$")[2]]
