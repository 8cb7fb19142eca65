"""`nodeplugin verify` checks that the kernel gives each container what it was promised."""

import argparse
from dataclasses import asdict, replace
from typing import Any

from nodeplugin.cli import watch
from nodeplugin.cli.findings import has_errors
from nodeplugin.cli.noise import draw_noise, noise_report
from nodeplugin.cli.output import console, print_item, print_json
from nodeplugin.cli.plain_options import split_pod
from nodeplugin.cli.verify_report import print_containers, print_verdict
from nodeplugin.errors import OperationError
from nodeplugin.finding import Finding
from nodeplugin.host.interrupts import Interrupts
from nodeplugin.text import quote
from nodeplugin.verify.gather.knobs import KnobFiles
from nodeplugin.verify.gather.masks import with_reasons
from nodeplugin.verify.gather.watched import Watched
from nodeplugin.verify.noise import judge_noise
from nodeplugin.verify.observed import Observation, Promise, Seen, Thread
from nodeplugin.verify.origins import origin
from nodeplugin.verify.promises import judge, unseen, untuned, without_pool

_PLACES = ("exclusive", "pool", "both")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--threads", action="store_true", help="list every thread")
    parser.add_argument("--pod", metavar="[NAMESPACE/]POD", help="report on this pod alone")
    parser.add_argument("--noise", action="store_true", help="list all noise on exclusive CPUs")
    watch.add_arguments(parser, shortest=1.0)  # the daemon's sweep must get its turn


def main(args: argparse.Namespace) -> int:
    # The names of the containers to report on begin with this.
    prefix = "" if args.pod is None else "/".join((*split_pod(args.pod), ""))
    before = watch.whom(args)
    _check_pod(prefix, before)
    observation, noise = watch.watcher(args).listen(before, others=True)
    watched = watch.whom(args)
    _check_pod(prefix, watched)
    # A container that was moved or ended meanwhile was watched against a promise that is gone.
    held = [promise for promise in before.promises if _still(promise, watched)]
    own = [promise for promise in held if promise.name.startswith(prefix)]
    steady = tuple(
        with_reasons(seen, args.run_dir) for seen in observation.containers if seen.promise in held
    )
    observation = replace(observation, containers=steady)
    noise = [each for each in noise if each.promise in own]
    findings = [without_pool(each) for each in watched.without_pool if each.startswith(prefix)]
    files = KnobFiles(args.sysfs, Interrupts(args.irq_dir))
    for seen in steady:
        findings += untuned(seen.promise, files.lapses(seen.promise, observation.online))
    findings += [*judge(observation), *(found for each in noise for found in judge_noise(each))]
    if lost := [p for p in own if all(seen.promise != p for seen in steady)]:
        findings.append(unseen(lost, watched.silent is None))
    # Other pods are watched all the same, or their threads would pass for foreign ones.
    others = tuple(f"{promise.name}: " for promise in held if promise not in own)
    findings = [each for each in findings if not each.message.startswith(others)]
    observation = replace(observation, containers=tuple(s for s in steady if s.promise in own))
    report = _report(observation, findings, watched)
    if args.json:
        print_json(report | {"noise": noise_report(noise)})
    else:
        if watched.silent:
            print_item("Note: ", f"going by the daemon's records, as {watched.silent}")
        print_containers(report, args.threads)
        if shown := [each for each in noise if args.noise or any(judge_noise(each))]:
            console().print(draw_noise(shown))
        print_verdict(report)
    return 1 if has_errors(findings) else 0


def _check_pod(prefix: str, watched: Watched) -> None:
    known = (*(promise.name for promise in watched.promises), *watched.without_pool)
    if prefix and not any(each.startswith(prefix) for each in known):
        raise OperationError(
            f"pod {quote(prefix[:-1], 320)} has no running container with a pool on this node; "
            "explain says why"
        )


def _still(promise: Promise, watched: Watched) -> bool:
    return any((p.id, p.cpuset) == (promise.id, promise.cpuset) for p in watched.promises)


def _place(seen: Seen, thread: Thread) -> str:
    if thread.mask <= seen.promise.exclusive:
        return "exclusive"
    return "both" if thread.mask & seen.promise.exclusive else "pool"


def _report(observation: Observation, findings: list[Finding], watched: Watched) -> dict[str, Any]:
    return {
        "ok": not has_errors(findings),
        "daemon": watched.silent is None,
        "seconds": round(observation.seconds, 2),
        "containers": [
            {
                "name": seen.promise.name,
                "pool": seen.promise.pool,
                "exclusive": str(seen.promise.exclusive),
                "shared": str(seen.promise.shared),
                "cpuset": None if seen.cpuset is None else str(seen.cpuset),
                "quotaFiles": seen.quota_files,
                "throttledPeriods": sum(seen.throttled.values()),
                "places": {p: sum(_place(seen, t) == p for t in seen.threads) for p in _PLACES},
                "maskReasons": [
                    {"code": each.code, "reason": each.reason}
                    for each in dict.fromkeys(origin(seen, thread) for thread in seen.threads)
                ],
                "threads": [
                    {
                        "id": thread.id,
                        "name": thread.name,
                        "mask": str(thread.mask),
                        "place": _place(seen, thread),
                        "lastCpu": thread.last_cpu,
                        "busy": round(thread.busy, 2),
                        "realTime": thread.real_time,
                        "maskFrom": origin(seen, thread).who,
                        "maskReason": origin(seen, thread).code,
                    }
                    for thread in seen.threads
                ],
            }
            for seen in observation.containers
        ],
        "findings": [asdict(finding) for finding in findings],
    }
