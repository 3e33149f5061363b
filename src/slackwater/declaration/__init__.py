"""Reads and validates the files under stacks/."""
