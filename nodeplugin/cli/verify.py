"""`nodeplugin verify` checks that the kernel gives each container what it was promised."""

import argparse
from dataclasses import asdict, replace

from nodeplugin.cli import watch
from nodeplugin.cli.findings import has_errors, print_findings, tally
from nodeplugin.cli.noise import draw_noise, noise_report
from nodeplugin.cli.output import console, print_item, print_json, table
from nodeplugin.finding import Finding
from nodeplugin.host.interrupts import Interrupts
from nodeplugin.text import plural
from nodeplugin.verify.gather.knobs import KnobFiles
from nodeplugin.verify.gather.masks import with_reasons
from nodeplugin.verify.gather.watched import Watched
from nodeplugin.verify.noise import CpuNoise, judge_noise
from nodeplugin.verify.observed import Observation, Promise, Seen, Thread
from nodeplugin.verify.origins import origin
from nodeplugin.verify.promises import judge, unseen, untuned, without_pool

_MAX_ROWS = 15  # so that the verdict on a healthy node fits a screen of 24 lines


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--threads", action="store_true", help="list every thread")
    parser.add_argument("--noise", action="store_true", help="list all noise on exclusive CPUs")
    watch.add_arguments(parser, shortest=1.0)  # the daemon's sweep must get its turn


def main(args: argparse.Namespace) -> int:
    before = watch.whom(args)
    observation, noise = watch.watcher(args).listen(before, others=True)
    watched = watch.whom(args)
    # A container that was moved or ended meanwhile was watched against a promise that is gone.
    held = [promise for promise in before.promises if _still(promise, watched)]
    steady = tuple(
        with_reasons(seen, args.run_dir) for seen in observation.containers if seen.promise in held
    )
    observation = replace(observation, containers=steady)
    noise = [each for each in noise if each.promise in held]
    findings = [*map(without_pool, watched.without_pool)]
    files = KnobFiles(args.sysfs, Interrupts(args.irq_dir))
    for seen in steady:
        findings += untuned(seen.promise, files.lapses(seen.promise, observation.online))
    findings += [*judge(observation), *(found for each in noise for found in judge_noise(each))]
    if lost := [p for p in held if all(seen.promise != p for seen in steady)]:
        findings.append(unseen(lost, watched.silent is None))
    if args.json:
        print_json(_report(observation, findings, watched) | {"noise": noise_report(noise)})
    else:
        shown = [each for each in noise if args.noise or any(judge_noise(each))]
        _print(observation, shown, findings, watched, args.threads)
    return 1 if has_errors(findings) else 0


def _still(promise: Promise, watched: Watched) -> bool:
    return any((p.id, p.cpuset) == (promise.id, promise.cpuset) for p in watched.promises)


def _place(seen: Seen, thread: Thread) -> str:
    if thread.mask <= seen.promise.exclusive:
        return "exclusive"
    return "both" if thread.mask & seen.promise.exclusive else "pool"


def _report(
    observation: Observation, findings: list[Finding], watched: Watched
) -> dict[str, object]:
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


def _print(
    observation: Observation,
    noise: list[CpuNoise],
    findings: list[Finding],
    watched: Watched,
    threads: bool,
) -> None:
    out, containers = console(), observation.containers
    if watched.silent:
        print_item("Note: ", f"going by the daemon's records, as {watched.silent}")
    if containers:
        headers = ("Container", "Cpuset", "Quota", "Throttled", "Threads")
        listed = containers if threads else containers[:_MAX_ROWS]
        out.print(table(headers, map(_row, listed)))
        if more := len(containers) - len(listed):
            out.print(f"and {more} more, which --threads lists")
        out.print()
    for seen in containers if threads else ():
        print_item("", seen.promise.name)
        rows = (
            (t.id, t.name, t.mask, _place(seen, t), t.last_cpu, f"{t.busy:.0%}", origin(seen, t))
            for t in seen.threads
        )
        out.print(table(("Thread", "Name", "Mask", "Place", "Last CPU", "Busy", "Mask from"), rows))
        for each in dict.fromkeys(origin(seen, thread) for thread in seen.threads):
            print_item(f"{each.code}: ", each.reason)
        out.print()
    if noise:
        out.print(draw_noise(noise))
    print_findings(findings, "violation")
    count = plural(sum(len(seen.threads) for seen in containers), "thread")
    checked = f"{count} in {plural(len(containers), 'container')}"
    out.print(f"Checked {checked}: {tally(findings, 'violation')}.")


def _row(seen: Seen) -> tuple[object, ...]:
    places = [_place(seen, thread) for thread in seen.threads]
    counts = (f"{places.count(p)} {p}" for p in ("exclusive", "pool", "both") if p in places)
    return (
        seen.promise.name,
        "?" if seen.cpuset is None else seen.cpuset,
        "finite" if seen.quota_files else "none",
        sum(seen.throttled.values()),
        ", ".join(counts),
    )
