"""The fuzz targets. Each takes any bytes, and may refuse them only with its parser's own error."""

import contextlib
import json
import tempfile
from pathlib import Path

import msgspec
from google.protobuf.message import DecodeError

from nodeplugin import names
from nodeplugin.admission import coschedule, rules
from nodeplugin.admission.objects import Review
from nodeplugin.config.documents import parse_documents
from nodeplugin.config.settings import parse_config
from nodeplugin.cpuset import CpuSet
from nodeplugin.errors import BadInputError
from nodeplugin.nri import wire
from nodeplugin.placement.annotations import nics_named, parse_wishes, unknown_keys
from nodeplugin.placement.ledger import Ledger
from nodeplugin.store.run_dir import RunDir, load_offer
from nodeplugin.store.state_dir import StateDir
from nodeplugin.store.versioned import UnreadableFileError
from nodeplugin.stubs import nri_pb2 as nri
from tests.machines import MEMORY

_scratch = tempfile.TemporaryDirectory(prefix="fuzz-", dir=MEMORY)
_run_dir = RunDir(Path(_scratch.name))


def frames(data):
    def decode(size):
        decoder = wire.Decoder()
        return [p for at in range(0, len(data), size) for p in decoder.feed(data[at : at + size])]

    try:
        packets = decode(len(data) or 1)
    except wire.WireError:
        return
    assert decode(7) == packets
    with contextlib.suppress(DecodeError):
        for packet in packets:
            nri.Event.FromString(nri.Call.FromString(packet.body).payload)


def cpu_lists(data):
    for parse in (CpuSet.parse, CpuSet.parse_mask):
        with contextlib.suppress(BadInputError):
            cpus = parse(data.decode(errors="replace"))
            assert max(cpus, default=0) < 8192
            assert CpuSet.of(cpus) == cpus


def config(data):
    try:
        for document in parse_documents(data):
            found = parse_config(document)
            assert found.shared_cpus or found.pools or found.auto
    except BadInputError as error:
        assert str(error).replace("\n", "").isprintable()


def annotations(data):
    lines = (line.partition("=") for line in data.decode(errors="replace").split("\0"))
    given = {names.PREFIX + key: value for key, _, value in lines}
    assert all(message.isprintable() for message in unknown_keys(given))
    assert all("/" not in near.target for near in nics_named(given))
    try:
        wishes = parse_wishes(given, {}, "app")
        assert wishes.fallback_after >= 0
    except BadInputError as error:
        assert str(error).isprintable()


def state(data):
    root = _run_dir.path
    for name, load in (
        ("cordons.json", StateDir(root).load_cordons),
        ("history.json", StateDir(root).load_history),
        ("configs.json", StateDir(root).load_configs),
        ("offer.json", lambda: load_offer(root)),
    ):
        (root / name).write_bytes(data)
        try:
            load()
        except UnreadableFileError as error:
            kept = root / name if error.newer else (root / name).with_suffix(".damaged")
            assert kept.read_bytes() == data
    (root / "grants/c.json").write_bytes(data)
    for grant in _run_dir.read_grants(lambda error: None):
        Ledger().put(grant)
        assert ".." not in grant.site.ticket.split("/")


def admission(data):
    # These are the errors that the server turns into status 400.
    with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError, BadInputError):
        pod, policy = msgspec.json.decode(data, type=Review).request.object, rules.WebhookSettings()
        assert all(isinstance(fault, str) for fault in rules.spec_faults(pod, policy))
        coschedule.warnings(pod, policy.askers(pod))
        if joins := coschedule.membership(pod, "ran", policy.askers(pod)):
            json.dumps(coschedule.patch(pod, joins, "id", (), {}))


_CALL = nri.Call(method="CreateContainer", payload=nri.Event(pod={"id": "p"}).SerializeToString())
_REQUEST = {"container_id": "c", "namespace": "n", "pod": "p", "pod_uid": "u", "container": "app"}
_GRANT = {
    "request": _REQUEST | {"exclusive": "4-5", "wishes": {"near": {"kind": "nic", "target": "x"}}},
    "pool": "default",
    "shared": "2-3",
    "site": {"ticket": "a.b/c/0"},
}
_TERM = {"labelSelector": {"matchExpressions": [{"key": "a", "operator": "In", "values": ["b"]}]}}
_POD = {
    "metadata": {
        "labels": {names.GROUP_LABEL: "du"},
        "annotations": {"nodeplugin.io/coschedule": "isolate"},
    },
    "spec": {
        "containers": [
            {"name": "a", "resources": {"limits": {"cpu": "2", names.DEFAULT_RESOURCES[0]: "1"}}}
        ],
        "affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [_TERM]}},
    },
}

# The fuzzer starts its mutations from these good inputs.
SEEDS = {
    frames: [wire.encode(wire.Packet(1, 1, wire.REQUEST, _CALL.SerializeToString()))],
    cpu_lists: [b"0-3, 8,010,", b"ffffffff,0000000f"],
    config: [
        b"sharedCpus: &a [2-3, 9]\nsplitBy: numa\nreservedCpus: *a\nresources: [a.b/c]\n",
        b'{"pools": [{"name": "a", "cpus": 2, "maxContainers": 8}], "onChange": "move"}',
    ],
    annotations: [b"pool=a,*\0near.app=nic:net1\0guard=1m30s\0fallback-after=5s\0sticky-key=x"],
    state: [
        json.dumps({"version": 1} | body).encode()
        for body in (
            {"pools": ["a"]},
            {"pools": {"key": "a"}},
            {"tickets": 1, "cpus": "2"},
            {"grant": _GRANT},
        )
    ],
    admission: [json.dumps({"request": {"uid": "u", "namespace": "n", "object": _POD}}).encode()],
}
