"""How much capacity one plan lends, against an integer solver and against Katalyst's rule. Needs the `bench` extra."""

import argparse

from benchmarks.measuring import compare
from benchmarks.packing_yardsticks import Lent, katalyst, solver
from testkit import trace_pools
from testkit.tide import plan


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    trace_pools.add_trace_option(parser)
    parser.add_argument("--pools", type=int, default=2, help="for each load")
    parser.add_argument("--seconds", type=float, default=60, help="the solver's time for each pool")
    arguments = parser.parse_args()
    print(trace_pools.describe(arguments.traces), flush=True)
    for load in trace_pools.LOADS:
        for seed in range(1, arguments.pools + 1):
            fleet, work = trace_pools.build(arguments.traces, load=load, seed=seed), f"pool {seed} at {load:.0%}"
            ours, best, theirs = _planned(fleet), solver(fleet, seconds=arguments.seconds), katalyst(fleet)
            compare(f"{work}, lent", ours.percent, "solver", best.percent, unit="%", at_least=0.95)
            compare(f"{work}, lent", ours.percent, "Katalyst's rule", theirs.percent, unit="%", at_least=1)
            rates = ours.evictions / ours.percent, theirs.evictions / theirs.percent
            compare(f"{work}, evicted", rates[0], "Katalyst's rule", rates[1], unit="pods for each 1%", at_most=1)


def _planned(fleet: trace_pools.Fleet) -> Lent:
    moves = {move.node: move for move in plan(fleet.items()).moves}
    capacity = sum(share for index, share in enumerate(fleet.capacity) if trace_pools.node_name(index) in moves)
    return Lent(capacity, sum(len(move.evicts) for move in moves.values()))


if __name__ == "__main__":
    main()
