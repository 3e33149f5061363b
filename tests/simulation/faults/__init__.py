"""The faults that Slackwater once had, to be put back one at a time: a test of the simulation itself.

`lending` and `applications` list them, `patches` changes the running code, and `python -m tests.simulation.faults`
reports which of them the generators find.
"""
