"""A tide pool."""

from collections.abc import Mapping
from typing import Any

import msgspec
import pulumi

from pulumi_slackwater.kubernetes_objects import ClusterObjects, ClusterProvider
from pulumi_slackwater.protocol import NEIGHBOURS, ResourceType
from pulumi_slackwater.resources import Reconciled, goal_inputs, keep
from pulumi_slackwater.run import Planned, plain_errors, plan_alone
from pulumi_slackwater.state import outputs_of
from slackwater.declaration.guard_rails import GuardRails, read_guard_rails
from slackwater.declaration.model import Cluster
from slackwater.declaration.pools import Pool, read_pool
from slackwater.declaration.yaml.documents import Document
from slackwater.declaration.yaml.validation import validate
from slackwater.kube.tide_pools import POOL_CRD, TIDE_POOL_CRDS, TIDE_POOLS
from slackwater.policy.facts import pool_subject
from slackwater.tide.model.pool_object import PoolObjectPlan, pool_status
from slackwater.writers.pool_object import PoolStatusGoal

NODE_POOL = "slackwater:index:NodePool"


class NodePool(pulumi.ComponentResource):
    """Lends a pool's idle nodes to offline work, and reclaims them.

    `manifest` is a TideNodePool, and `guard_rails` takes the keys of `tide` in fleet.yaml. `Fleet` passes `planned`;
    without it the component reads the cluster and plans for itself.
    """

    roles: pulumi.Output[dict[str, str]]
    """Each node's role after the update. Empty while the cluster is unreachable or the pool is refused."""

    def __init__(
        self,
        name: str,
        *,
        context: str,
        manifest: Mapping[str, Any] | Pool,
        guard_rails: Mapping[str, Any] | None = None,
        planned: Planned | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__(NODE_POOL, name, None, opts)
        pool = manifest if isinstance(manifest, Pool) else _read_arguments(name, manifest, guard_rails or {})
        planned = planned or _plan_for_itself(self, name, context, pool)
        objects = ClusterObjects(self, planned.provider or ClusterProvider(name, context=context, parent=self))
        if (plan := planned.part.pools.get(pool.name)) and not plan.refusal:
            moved = self._move_nodes(name, context, pool, planned)
            self.roles, roles = moved.achieved("roles"), [moved]
        else:
            self.roles, roles = pulumi.Output.from_input({}), keep(ResourceType.NODE_ROLES, name, parent=self)
        if planned_object := planned.part.pool_objects.get(pool.name):
            self._record_status(name, context, pool, planned_object, _apply_object(objects, name, pool, planned_object))
        else:
            pool_object = objects.keep(name, TIDE_POOLS, depends_on=objects.keep(name, TIDE_POOL_CRDS))
            keep(ResourceType.POOL_STATUS, name, parent=self, depends_on=[*roles, *pool_object])
        self.register_outputs({})

    def _move_nodes(self, name: str, context: str, pool: Pool, planned: Planned) -> Reconciled:
        plan, facts = planned.part.pools[pool.name], planned.plan.facts.get(pool_subject(planned.cluster, pool.name))
        # It has no dependencies, so that a reclaim never waits. The manifest is shown with the TideNodePool.
        goal = msgspec.structs.replace(plan.goal, pool=msgspec.structs.replace(plan.goal.pool, manifest={}))
        inputs = goal_inputs(goal, plan.changes, context=context, facts=facts)
        if goal.drains:
            inputs[NEIGHBOURS] = list(planned.neighbours)
        return Reconciled(ResourceType.NODE_ROLES, name, inputs, parent=self)

    def _record_status(
        self, name: str, context: str, pool: Pool, plan: PoolObjectPlan, pool_object: pulumi.Resource
    ) -> None:
        inputs = goal_inputs(
            PoolStatusGoal(pool=pool.name, status={}, pending=plan.needs_status), plan.changes, context=context
        )
        inputs["status"] = self.roles.apply(pool_status)
        Reconciled(ResourceType.POOL_STATUS, name, inputs, parent=self, depends_on=[pool_object])


def _plan_for_itself(component: NodePool, name: str, context: str, pool: Pool) -> Planned:
    planned = Planned(plan_alone(component, [Cluster(name=context, context=context, pools=(pool,))]), context)
    # To a plan for one pool, the program's other pools look as if they had left git.
    own = outputs_of(ResourceType.NODE_ROLES).get(name, {}).get("pool", {}).get("name")
    plan = planned.part.pools.get(pool.name)
    if others := [each for each in (plan.goal.pool.formerly if plan else ()) if each != own]:
        raise pulumi.RunError(
            f"the pool {pool.name} selects nodes of the pool {others[0]}; "
            "narrow its nodeSelector, or remove that pool first"
        )
    return planned


def _apply_object(objects: ClusterObjects, name: str, pool: Pool, plan: PoolObjectPlan) -> pulumi.Resource:
    crd = [objects.apply(name, POOL_CRD, plan.crd_annotations)] if plan.crd_annotations else []
    return objects.apply(name, pool.manifest_with_defaults(), plan.annotations, depends_on=crd)


def _read_arguments(name: str, manifest: Mapping[str, Any], guard_rails: Mapping[str, Any]) -> Pool:
    source = f"NodePool {name}"
    fleet = Document({"clusters": {"any": {}}, "tide": dict(guard_rails)}, source)
    with plain_errors():
        validate(fleet, "fleet")
        rails = read_guard_rails(fleet, ["tide"], guard_rails, base=GuardRails())
        return read_pool(Document(dict(manifest), source), rails=rails)
