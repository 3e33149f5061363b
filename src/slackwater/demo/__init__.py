"""`slackwater demo`: a night and a morning of the example stack, on a temporary sandbox.

story.py has the steps: lend nodes, reclaim them, and repair a manual edit.
stage.py runs each step's commands and prints the cluster's real state.
"""
