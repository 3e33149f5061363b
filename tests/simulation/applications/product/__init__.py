"""Connects the real watcher and commands to the members, to git and to Pulumi's state."""
