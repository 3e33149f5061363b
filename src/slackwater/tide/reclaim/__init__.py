"""Stage 2: take nodes back for online work. `choose.py` picks them, using `simulation.py`.

Two fallbacks follow, for pods that still wait: `unschedulable.py` and `make_room.py`.
"""
