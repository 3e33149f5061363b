"""The working state of one plan. Start with `pools.py` and `context.py`."""
