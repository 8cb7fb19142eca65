"""Config keys and annotations, each with what it is taken to mean. A new key gets an example."""

import json

import msgspec

from nodeplugin.admission.coschedule import MEMBER_LABEL
from nodeplugin.admission.rules import NAMESPACE_ANNOTATION
from nodeplugin.config.documents import parse_documents
from nodeplugin.config.profile import as_config
from nodeplugin.config.settings import parse_config
from nodeplugin.placement.annotations import parse_wishes
from tests.compatibility.shapes import walk

_LEVELS = ("l3", "numa", "socket")
_CONFIG = (
    "{sharedCpus: auto}",
    "{sharedCpus: [2, 4-5]}",
    "{pools: [{name: fast, cpus: 2-3, maxContainers: 9}]}",
    *(f"{{sharedCpus: 2, splitBy: {level}}}" for level in ("none", *_LEVELS)),
    "{sharedCpus: 2, reservedCpus: 0-1}",
    "{sharedCpus: 2, resources: [example.com/shared]}",
    "{sharedCpus: 2, maxContainers: 9}",
    "{sharedCpus: 2, onChange: keep}",
    "{sharedCpus: 2, onChange: move}",
    "{sharedCpus: 2, allowExclusivePools: true}",
    "{sharedCpus: auto, systemCores: 2}",
    "{sharedCpus: unallocated, coresPerPool: 2}",
    "{sharedCpus: 2, defaultBudget: 20}",
    "{sharedCpus: 2, maxBudget: 50}",
    "{sharedCpus: 2, threads: manual}",
    "{sharedCpus: 2, fairness: false}",
    "{sharedCpus: 2, allowTuning: [interrupts, wake-latency]}",
    "{sharedCpus: 2, allowGovernors: [performance]}",
    "{pools: [{name: fast, cpus: 2-3, namespaces: [ran]}]}",
)
_ANNOTATIONS = {
    "pool": ("a,b,*",),
    "pool.app": ("a",),
    "fallback-after": ("30s",),
    "preferred-topology": _LEVELS,
    "required-topology": _LEVELS,
    "near": ("nic:net1", "pci:0000:3b:00.0", "resource:example.com/vf", "volume:/data"),
    "sticky-key": ("cell",),
    "exclusive-pool": ("true", "false"),
    "coschedule": ("preferred", "required", "isolate"),
    "guard": ("true", "false", "5s"),
    "pin": ("pmd-*,reactor_*",),
    "housekeeping": ("bio_*,log*",),
    "threads": ("auto", "manual"),
    "interrupts": ("avoid",),
    "wake-latency": ("0us", "10us"),
    "governor": ("performance",),
}


def config_keys():
    def read(text):
        return _fields(parse_config(parse_documents(text.encode())[0]))

    defaults = read("{sharedCpus: 2}")
    yield from (f"{{sharedCpus: 2}} gives {field}" for field in defaults)
    for text in _CONFIG:
        yield text
        yield from (f"{text} gives {field}" for field in read(text) - defaults)


def annotations():
    def read(annotations=None, labels=None):
        return _fields(parse_wishes(annotations or {}, labels or {}, "app"))

    for word, values in _ANNOTATIONS.items():
        key = f"nodeplugin.io/{word}"
        for value in values:
            yield f"{key}={value}"
            yield from (f"{key}={value} gives {field}" for field in read({key: value}))
    for field in read(labels={"nodeplugin.io/group": "du"}):
        yield f"label nodeplugin.io/group=du gives {field}"
    yield f"label {MEMBER_LABEL}"
    yield f"namespace {NAMESPACE_ANNOTATION}"
    profile = {
        "metadata": {"annotations": {"nodeplugin.io/split-by": "l3"}},
        "spec": {"cpu": {"shared": "2-3"}},
    }
    yield f"profile nodeplugin.io/split-by=l3 gives {parse_config(as_config(profile)).split_by}"
    profile = {
        "metadata": {"annotations": {"nodeplugin.io/shared-cpus": "2-3"}},
        "spec": {"cpu": {"reserved": "0-3"}},
    }
    pool = parse_config(as_config(profile)).shared_cpus
    yield f"profile nodeplugin.io/shared-cpus=2-3 gives {pool}"


def _fields(value):
    leaves = walk(json.loads(msgspec.json.encode(value, enc_hook=str)))
    return {f"{path}={leaf}" for path, leaf in leaves if not isinstance(leaf, dict | list)}
