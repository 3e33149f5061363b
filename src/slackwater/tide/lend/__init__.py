"""The last stage: choose the nodes to drain and lend. Start with `choose.py`.

`search.py` proposes sets of nodes, using `candidates.py` and `annealing.py`. `bounds.py` filters them cheaply, and
`simulation.py` schedules their pods. `spares.py` keeps nodes empty for large pods, and `margins.py` keeps room for
what is about to come. The best set is the goal, less what `back_off.py` holds, and `pacing.py` picks
this run's part of it.
"""
