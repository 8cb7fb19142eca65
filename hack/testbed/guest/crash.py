"""This module tells the user that the guest's kernel has crashed, and what to do about it."""

from testbed.shell import ClusterError

ADVICE = (
    "The guest's kernel crashed or hung under emulation, as it does now and then when QEMU's CPUs "
    "race.\nThis is no fault of nodeplugin. Please try again."
)


class GuestCrashError(ClusterError):
    """The guest's kernel has died. The message ends with the advice, so that it is read last."""

    def __init__(self, symptom: str) -> None:
        super().__init__(f"{symptom}\n{ADVICE}")
        self.symptom = symptom
