"""Renders plans and drift checks, for people and for programs.

A `Review` (`review`) joins a plan with the base revision's plan and Pulumi's `preview`, and flattens it into
`effects` that can be counted and compared. `text`, `markdown`, `json` and `html` each render a `Review`, and `drift`
renders a drift check. `messages` words the typed values that planners return, so no code has to parse text.
"""
