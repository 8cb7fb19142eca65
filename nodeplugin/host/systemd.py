"""Talks to systemd, which manages our service and may own the kubelet's cgroups."""

import contextlib
import os
import socket

from nodeplugin.errors import OperationError

_INFINITY = 2**64 - 1


def notify(message: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        kind = socket.SOCK_DGRAM | socket.SOCK_NONBLOCK
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, kind) as manager:
            manager.sendto(message.encode(), "\0" + address[1:] if address[0] == "@" else address)


def watchdog_seconds() -> float | None:
    microseconds = os.environ.get("WATCHDOG_USEC", "")
    ours = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
    return int(microseconds) / 1e6 if ours and microseconds.isdecimal() else None


def set_unit_quota(unit: str, percent: int | None) -> None:
    """Set a unit's quota, in percent of one CPU or None for no limit. It waits for the bus.

    Without this, `systemctl daemon-reload` writes the unit's old quota back.
    """
    from jeepney import DBusAddress, DBusErrorResponse, new_method_call
    from jeepney.io.blocking import open_dbus_connection
    from jeepney.wrappers import unwrap_msg

    manager = DBusAddress(
        "/org/freedesktop/systemd1", "org.freedesktop.systemd1", "org.freedesktop.systemd1.Manager"
    )
    microseconds = _INFINITY if percent is None else percent * 10_000
    body = (unit, True, [("CPUQuotaPerSecUSec", ("t", microseconds))])
    try:
        with open_dbus_connection("SYSTEM", auth_timeout=5) as bus:
            call = new_method_call(manager, "SetUnitProperties", "sba(sv)", body)
            unwrap_msg(bus.send_and_get_reply(call, timeout=20))
    except (OSError, ValueError, DBusErrorResponse) as error:
        raise OperationError(f"cannot tell systemd about {unit} ({error})") from None
