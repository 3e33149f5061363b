"""The faults that Slackwater once had, to be put back one at a time: a test of the simulation itself.

`catalogue` lists them, `patches` changes the running code, and `python -m tests.simulation.faults` reports which of
them the generator finds.
"""
