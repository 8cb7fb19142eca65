"""The command line of `hack/bench`. Its help prints each benchmark's docstring."""

import argparse
import sys

from tests.benchmarks import (
    dpdk,
    fairness,
    fleet,
    fleet_scale,
    footprint,
    jitter,
    placement,
    pod_start,
    programs,
    replies,
    scale,
    sweep,
)

BENCHMARKS = {
    benchmark.__name__.replace("_", "-"): benchmark
    for benchmark in (
        replies.create,
        replies.create_borrowing,
        replies.hand_back,
        replies.synchronize,
        scale.growth,
        scale.contention,
        placement.decision,
        footprint.memory,
        footprint.dra,
        fleet.fleet,
        fleet.fleet_create,
        fleet_scale.scale,
        footprint.churn,
        footprint.idle,
        footprint.idle_tuned,
        footprint.registration,
        sweep.sweep,
        sweep.crowd,
        fairness.fairness,
        pod_start.pod_start,
        pod_start.claim_start,
        dpdk.dpdk,
        jitter.jitter,
        programs.programs,
        programs.bgsave,
    )
}


def main():
    parser = argparse.ArgumentParser(
        prog="hack/bench",
        description="Run the benchmarks. Exit 1 means that a goal was missed.",
        epilog="\n".join(f"{name:18}{run.__doc__}" for name, run in BENCHMARKS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="all of them by default")
    names = parser.parse_args().names or list(BENCHMARKS)
    if unknown := [name for name in names if name not in BENCHMARKS]:
        parser.error(f'no benchmark "{unknown[0]}"; use one of {", ".join(BENCHMARKS)}')
    missed = 0
    for name in names:
        for figure in BENCHMARKS[name]():
            bounds = {"at most": figure.at_most, "at least": figure.at_least}
            notes = [f"{word} {goal:g}" for word, goal in bounds.items() if goal is not None]
            notes += [figure.detail, "" if figure.holds else "MISSED"]
            value = f"{figure.value:.4g} {figure.unit}"
            print(f"{figure.name:48} {value:18} {'; '.join(filter(None, notes))}", flush=True)
            missed += not figure.holds
    return 1 if missed else 0


sys.exit(main())
