"""Stands in for Pulumi's engine and program, for a stack whose one resource is its applications."""

from pathlib import Path
from typing import Any

from pulumi_slackwater.protocol import BOOKKEEPING, FAILURE, PENDING, ResourceType, encode_applications
from pulumi_slackwater.provider.handlers import HANDLERS
from pulumi_slackwater.provider.properties import Secret
from slackwater.engine.handoff import Handoff
from slackwater.engine.runner import NamesakePreview
from slackwater.errors import PartlyWrittenError, SlackwaterError
from slackwater.federation.goal import applications_goal
from slackwater.plan.namesakes import Recorded, describe_strays, find_strays
from slackwater.report.preview import Preview
from tests.simulation.product import engine
from tests.simulation.runtime.kernel import KERNEL

COMMIT = "SIMULATED_COMMIT"
"""In a command's environment: the number of the commit in its working folder."""

_NAME = "applications"
_RESOURCE = (ResourceType.APPLICATIONS, _NAME)


class Engine(engine.Engine):
    def __init__(self, backend: engine.Backend, audit, project: Path, *arguments: object) -> None:
        super().__init__(backend, project, *arguments)
        self._audit = audit
        self._commit = int(KERNEL.current.process.environment.get(COMMIT) or project.name)

    @property
    def _state(self) -> dict[str, Any]:
        return self._backend.resources.get(_RESOURCE, {})

    def preview(self, handoff: Handoff) -> Preview:
        preview = super().preview(handoff)
        try:
            self._check_for_namesake(handoff)
        except SlackwaterError as error:
            return NamesakePreview(errors=(str(error),))
        return preview

    def _apply(self, handoff: Handoff) -> None:
        self._audit.hear_run(handoff.plan, self._commit)
        with self._step():
            self._check_for_namesake(handoff)
            self._register(handoff)
        self._audit.hear_end_of_run(self._failures, _without_secrets(self._state))

    def _check_for_namesake(self, handoff: Handoff) -> None:
        known = set(self._state.get("objects", ()))
        if strays := list(find_strays(handoff.plan.written, Recorded((), False, known))):
            message = describe_strays(strays, stack=handoff.plan.stack)
            if not known:
                raise SlackwaterError(message)
            print(f"warning: {message}")

    def _register(self, handoff: Handoff) -> None:
        """Do what the provider's diff and update do."""
        plan = handoff.plan
        goal = applications_goal(plan.objects, plan.inventory, stack=plan.stack, known=self._state.get("objects", ()))
        inputs = encode_applications(goal, lambda value: value)
        state = _decrypted(self._state)
        if _compared(inputs) == _compared(state) and PENDING not in inputs and FAILURE not in state:
            return
        handler = HANDLERS[ResourceType.APPLICATIONS]
        previous = handler.decode(state) if state else None
        failure = {}
        try:
            achieved = handler.apply(handler.decode(inputs), previous, self._operation(_NAME))
        except PartlyWrittenError as error:
            achieved = error.achieved
            failure = {FAILURE: str(error)}
        except SlackwaterError as error:
            achieved = previous or goal
            failure = {FAILURE: str(error)}
        self._backend.resources[_RESOURCE] = _compared(handler.encode(achieved)) | failure
        self._failures += failure.values()


def _compared(properties: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in properties.items() if key not in BOOKKEEPING}


def _decrypted(state: dict[str, Any]) -> dict[str, Any]:
    return {key: value.value if isinstance(value, Secret) else value for key, value in state.items()}


def _without_secrets(state: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in state.items() if not isinstance(value, Secret)}
