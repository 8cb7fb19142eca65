"""Manifests with DRA claims, and the seats that a real cluster shows."""

import contextlib
import json

import yaml

from nodeplugin import names
from nodeplugin.apiserver.claims import API
from testbed import container, node_config, pod, wait_for
from testbed.api import NODE_NAME
from testbed.flavours import FLAVOURS
from tests import real
from tools import chart

VERSION = API.removeprefix("/apis/")
# `setup` gives the daemon these flags, and no others.
API_ACCESS = (f"--kubeconfig={node_config.KUBECONFIG}", f"--node-name={NODE_NAME}")
FLAGS = ("--dra", *API_ACCESS)
CLASS = {
    "apiVersion": VERSION,
    "kind": "DeviceClass",
    "metadata": {"name": names.DEVICE_CLASS},
    "spec": {"selectors": [{"cel": {"expression": f'device.driver == "{names.DRIVER}"'}}]},
}


def selector(pool):
    return {"cel": {"expression": f'device.attributes["{names.DRIVER}"].pool == "{pool}"'}}


def claim_template(name, pool=None, device_class=names.DEVICE_CLASS, percent=None):
    wanted = {"deviceClassName": device_class, "selectors": [selector(pool)] if pool else []}
    if percent:
        wanted["capacity"] = {"requests": {"percent": str(percent)}}
    return {
        "apiVersion": VERSION,
        "kind": "ResourceClaimTemplate",
        "metadata": {"name": name},
        "spec": {"spec": {"devices": {"requests": [{"name": "seat", "exactly": wanted}]}}},
    }


def claim_pod(name, template="pool", mixed=False, **fields):
    app = container(mixed=mixed, **fields)
    app["resources"]["claims"] = [{"name": "pool"}]
    claims = [{"name": "pool", "resourceClaimTemplateName": template}]
    return pod(name, app, resourceClaims=claims)


@contextlib.contextmanager
def applied(cluster, *manifests):
    """Apply the manifests, such as claim templates and their class, and delete them afterwards."""
    text = "\n---\n".join(map(json.dumps, manifests))
    cluster.kubectl("apply", "-f", "-", stdin=text)
    try:
        yield
    finally:
        cluster.kubectl("delete", "-f", "-", stdin=text)


def classes():
    """Return the objects that `setup` tells the user to apply."""
    return list(filter(None, yaml.safe_load_all((chart.RENDERED / "classes.yaml").read_text())))


def devices(cluster):
    """Return the devices in the node's ResourceSlices, by each pool's key."""
    path = f"{API}/resourceslices?fieldSelector=spec.nodeName={NODE_NAME}"
    specs = (each["spec"] for each in cluster.api.get(path)["items"])
    return {spec["pool"]["name"].partition("/")[2]: spec["devices"] or [] for spec in specs}


def seats(cluster):
    """Return how many devices the node's ResourceSlices list, by each pool's key."""
    return {key: len(listed) for key, listed in devices(cluster).items()}


def capacity(device):
    return {name: each["value"] for name, each in device["capacity"].items()}


def wait_seats(cluster, **counts):
    wait_for(lambda: seats(cluster) == counts, f"the seats {counts}", 90)


def wait_open(cluster):
    """Wait until the one pool lists all its room, in the form that the cluster's gates allow."""
    wait_seats(cluster, default=1 if FLAVOURS[cluster.flavour].gates else 128)


def start_daemon(cluster, config=None, *flags):
    """Start a daemon that serves claims beside tickets, with the kubelet's own credentials."""
    if config:
        real.write_config(cluster.node, config)
    cluster.node.start_daemon("--config", real.CONFIG, *FLAGS, "--no-dra-resource", *flags)
    real.wait_ready(cluster)
    wait_for(lambda: real.status(cluster.node)["dra"], "the kubelet to meet the driver")


def assert_unbound(cluster, name):
    real.wait_event(cluster, name, "cannot allocate all claims")
    assert "nodeName" not in cluster.pod(name)["spec"]
