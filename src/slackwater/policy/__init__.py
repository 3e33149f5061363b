"""The policy rules, which block a plan but never change it.

`facts` reduces a plan to a few figures for each pool, Mid cluster and workload, and `rules` judges those.
The planner and the Pulumi policy pack run the same rules on the same facts, so they agree.
"""
