"""Pulumi's state backend, where Pulumi's own commands do not reach."""
