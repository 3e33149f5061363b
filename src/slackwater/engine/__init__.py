"""Runs the Pulumi CLI on a plan that is already made, and maintains Pulumi's state.

`runner.Engine` starts `pulumi preview` or `pulumi up`, and passes the plan to the program through `handoff`.
`saved_plan` stores a plan between `plan --out` and `apply`, and `staleness` checks that it still holds.
`recovery` cleans up after a killed run, `backend` prunes old updates, and `forget` removes a lost member.
"""
