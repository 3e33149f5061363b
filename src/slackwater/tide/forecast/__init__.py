"""Forecast a pool's demand, so that nodes are reclaimed before pods wait for them. `model.py` has the statistics."""
