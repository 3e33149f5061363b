"""Take nodes back for online work. `choose.py` picks them, using `simulation.py`, and `ranks.py` says whom to spare.

Two fallbacks follow, for pods that still wait: `unschedulable.py`, with its memory in `trials.py`, and `make_room.py`.
Last come the nodes that `lost_devices.py` finds.
"""
