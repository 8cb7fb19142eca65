"""A program: `netns_link.py NETNS NAME` prints, as JSON, what is behind a pod's interface.

It prints the bus and device, the index of the host's interface under it, {} when neither is
known, or null when there is no such interface.
"""

import array
import fcntl
import json
import os
import socket
import struct
import sys
from typing import Any

from pyroute2 import IPRoute, netns

_SIOCETHTOOL = 0x8946
_GET_DRIVER_INFO = 3


def _pci_address(name: str) -> str:
    """Before Linux 5.14, netlink does not name a link's device; ethtool's bus field does."""
    info = array.array("B", struct.pack("I", _GET_DRIVER_INFO) + bytes(192))
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        try:
            request = struct.pack("16sP16x", name.encode(), info.buffer_info()[0])
            fcntl.ioctl(probe, _SIOCETHTOOL, request)
        except OSError:
            return ""
    bus = info.tobytes()[100:132].partition(b"\0")[0].decode(errors="replace")
    return bus if bus.count(":") == 2 else ""


def _describe(link: Any, links: dict[int, Any]) -> dict[str, object]:
    if device := link.get_attr("IFLA_PARENT_DEV_NAME"):
        return {"bus": link.get_attr("IFLA_PARENT_DEV_BUS_NAME"), "device": device}
    if address := _pci_address(link.get_attr("IFLA_IFNAME")):
        return {"bus": "pci", "device": address}
    lower = link.get_attr("IFLA_LINK")
    if lower and link.get_attr("IFLA_LINK_NETNSID") is not None:  # macvlan, ipvlan or VLAN
        return {"host_index": lower}
    del links[link["index"]]  # the two ends of a veth pair name each other
    for index, other in links.items():
        if index == lower or other.get_attr("IFLA_MASTER") == link["index"]:
            return _describe(other, links)
    return {}


def main(path: str, name: str) -> None:
    netns.setns(os.open(path, os.O_RDONLY), flags=0)
    with IPRoute() as route:
        links = {link["index"]: link for link in route.get_links()}
    named = [link for link in links.values() if link.get_attr("IFLA_IFNAME") == name]
    print(json.dumps(_describe(named[0], links) if named else None))


if __name__ == "__main__":
    main(*sys.argv[1:])
