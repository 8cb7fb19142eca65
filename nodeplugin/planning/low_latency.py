"""What `plan --low-latency` adds to the files, the steps and the notes."""

from nodeplugin import kernel_arguments, names
from nodeplugin.planning.cores import Plan

KERNEL = "kernel-args.txt"
DROP_IN = "tuning.conf"

GOVERNOR = "performance"
_DROP_IN_TEXT = """\
# A drop-in for nodeplugin.service, which allowTuning and allowGovernors need.
[Service]
# It makes /proc/irq read-only, whatever ReadWritePaths says.
ProtectKernelTunables=no
ReadOnlyPaths=/proc/sys /sys
ReadWritePaths=/sys/fs/cgroup /sys/devices/system/cpu
"""


def allowed(has_governor: bool) -> dict[str, list[str]]:
    """Return the keys of our config that let pods ask for tuning."""
    governors = {"allowGovernors": [GOVERNOR]} if has_governor else {}
    return {"allowTuning": [names.INTERRUPTS, names.WAKE_LATENCY], **governors}


def arguments(plan: Plan, no_balancing: bool) -> str:
    wanted = kernel_arguments.for_low_latency(plan.system, plan.exclusive, no_balancing)
    return kernel_arguments.as_text(wanted)


def render_files(plan: Plan, no_balancing: bool) -> dict[str, str]:
    return {KERNEL: f"{arguments(plan, no_balancing)}\n", DROP_IN: _DROP_IN_TEXT}


def notes(plan: Plan, no_balancing: bool) -> list[str]:
    piling = (
        f"With no balancing, the unpinned threads of any pod pile up on one of CPUs "
        f"{plan.exclusive}. Run only pods that pin, or that use {names.PREFIX}pin, here."
    )
    return [piling] if no_balancing else []
