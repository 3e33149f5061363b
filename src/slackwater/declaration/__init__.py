"""Reads a stack's files into a `Declaration` (model.py): the desired state that the planners work towards.

Start at `project.load_declaration`. It finds the stack (stacks.py) and reads its fleet.yaml (fleet.py), which lists
the manifests: TideNodePools (pools.py, guard_rails.py), Koordinator's ConfigMap (colocation.py), and the objects to
propagate (workloads.py, manifests.py) with their policies (propagation.py, overrides.py). It then adds
policy/<stack>.yaml (policy_settings.py).

yaml/ parses each file and validates it against schemas/. git.py loads a declaration from another revision.
"""
