"""Slackwater puts idle Kubernetes capacity to work."""
