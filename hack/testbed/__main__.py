"""This is the command line behind hack/cluster and hack/demo."""

import argparse
import os
import signal
import sys

from testbed import demo, keeper, lifecycle
from testbed.flavours import FLAVOURS
from testbed.guest import demo as guest_demo
from testbed.guest.crash import GuestCrashError
from testbed.guest.node import GuestNode
from testbed.shell import ClusterError


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="hack/cluster", description="A throwaway cluster.")
    commands = parser.add_subparsers(dest="command", required=True)
    up = commands.add_parser("up", help="boot a cluster and keep it")
    up.add_argument("--flavour", choices=FLAVOURS, help="default: 1.34-gates, or 1.32 in the guest")
    where = up.add_mutually_exclusive_group()
    where.add_argument("--guest", action="store_true", help="make the NUMA guest its node")
    where.add_argument("--no-node", action="store_true", help="boot the control plane alone")
    commands.add_parser("down", help="shut the kept cluster down")
    commands.add_parser("kubectl", help="run kubectl with the arguments that follow")
    commands.add_parser("helm", help="run helm with the arguments that follow")
    commands.add_parser("run", help="run the command that follows on the node")
    tour = commands.add_parser("demo", prog="hack/demo", help="the same as hack/demo")
    tour.add_argument("--flavour", choices=FLAVOURS, help="default: 1.34-gates")
    tour.add_argument("--keep", action="store_true", help="leave the cluster up to play with")
    commands.add_parser("demo-in-guest", help="run hack/demo on the guest's cgroup v2 and systemd")
    return parser


def _pass_through(command: str, words: list[str]) -> int:
    cluster = lifecycle.attach()
    if command != "run":
        words = [command, *words]
    elif not words:
        raise ClusterError("name a command to run, as in `hack/cluster run nodeplugin status`")
    elif isinstance(node := cluster.node, GuestNode):
        try:
            with node.explaining_a_crash():
                node.sync_code()
                done = node.run(*words, check=False, timeout=3600)
        except GuestCrashError as error:
            renew = "For a new guest, run `hack/cluster down` and then `hack/cluster up --guest`."
            raise ClusterError(f"{error}\n{renew}") from None
        sys.stdout.write(done.stdout)
        sys.stderr.write(done.stderr)
        return done.returncode
    argv = cluster.namespace.enter(words)
    # Python ignores SIGPIPE, and the program that replaces this process would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execvp(argv[0], argv)


def _dispatch(words: list[str]) -> int:
    if words and words[0] in ("kubectl", "helm", "run"):
        return _pass_through(words[0], words[1:])
    args = _parser().parse_args(words)
    if args.command == "up":
        kept = keeper.keep(
            lambda: lifecycle.boot(args.flavour, guest=args.guest, node=not args.no_node)
        )
        return 0 if kept else 1
    if args.command == "demo":
        return 0 if demo.play(args.flavour, args.keep) else 1
    if args.command == "demo-in-guest":
        guest_demo.play()
    else:
        keeper.release()
    return 0


def main() -> int:
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        return _dispatch(sys.argv[1:])
    except ClusterError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130


if __name__ == "__main__":
    sys.exit(main())
