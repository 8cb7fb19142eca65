"""The command line of `hack/soak`."""

import argparse
import functools
import sys

import testbed
from testbed.flavours import FLAVOURS
from tests.soak.run import soak


def main():
    parser = argparse.ArgumentParser(prog="hack/soak", description="Run faults on a real node.")
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--flavour", choices=FLAVOURS)
    parser.add_argument("--claims", action="store_true", help="ask with claims, and not by name")
    parser.add_argument("--borrow", action="store_true", help="use pools with no reservation")
    parser.add_argument("--guest", action="store_true", help="run in the NUMA guest")
    parser.add_argument(
        "--spare-daemon", action="store_true", help="never end the daemon, so that a leak adds up"
    )
    args = parser.parse_args()
    quick = {"cpuManagerReconcilePeriod": "1s"}
    with testbed.boot(args.flavour, guest=args.guest, kubelet=quick) as cluster:
        say = functools.partial(print, flush=True)
        outcome = soak(
            cluster, args.faults, args.seed, say, args.spare_daemon, args.claims, args.borrow
        )
    resident, descriptors = zip(*outcome.footprints or [(0, 0)], strict=True)
    print(f"{outcome.faults.total()} faults, {outcome.pods} pods, {len(resident)} checks")
    print(f"resident {min(resident)} to {max(resident)} KiB", end=", ")
    print(f"descriptors {min(descriptors)} to {max(descriptors)}")
    for limit, times in outcome.limits.items():
        print(f"stated limit, {times} times: {limit}")
    for violation in outcome.violations:
        print(f"VIOLATION: {violation}")
    return 1 if outcome.violations else 0


sys.exit(main())
