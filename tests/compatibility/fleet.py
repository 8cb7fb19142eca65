"""What a node offers through the API server: its objects, and the kubectl plugin's reports."""

import json
from pathlib import Path

import yaml

from nodeplugin import kubectl
from tests.compatibility.scenario import printed
from tests.compatibility.shapes import key_paths, walk
from tests.standins.kubectl import kubectl_on

_CRDS = Path(__file__).parents[2] / "daemonset/rendered/crds.yaml"


def custom_resources():
    documents = filter(None, yaml.safe_load_all(_CRDS.read_text()))
    for crd in (each for each in documents if each["kind"] == "CustomResourceDefinition"):
        spec = crd["spec"]
        for version in spec["versions"]:
            title = f"{spec['group']}/{version['name']} {spec['names']['kind']}"
            yield f"{title} is of scope {spec['scope']}"
            yield from (f"{title} is called {name}" for name in _words(spec["names"]))
            yield from _schema(version["schema"]["openAPIV3Schema"], f"{title} ")


def _words(value):
    return (leaf for _, leaf in walk(value) if isinstance(leaf, str))


def _schema(schema, path):
    yield f"{path} {schema.get('type', 'any')}"
    yield from (f"{path} choice {choice}" for choice in schema.get("enum", ()))
    if "default" in schema:
        yield f"{path} default {json.dumps(schema['default'])}"
    for key, child in schema.get("properties", {}).items():
        yield from _schema(child, f"{path}.{key}")
    if "items" in schema:
        yield from _schema(schema["items"], f"{path}[]")


def written_objects(api):
    """Describe every slice, lease and Event that the daemon has written, as lines of a list.

    These are the kinds for which this project has no schema of its own.
    """
    for event in list(api.events):
        kind, found = event["of"], event["object"]
        if kind in ("resourceslices", "leases", "events"):
            own = {key: found["metadata"].get(key) for key in ("labels", "ownerReferences")}
            # The rest of the metadata is no promise to other programs.
            metadata = {key: value for key, value in own.items() if value}
            yield from key_paths(found | {"metadata": metadata}, kind)
        if kind == "leases":
            yield f"lease {found['metadata']['name']}"
        elif kind == "events":
            yield f"event {found['reason']} is {found['type']}"
        elif kind == "resourceslices":
            yield f"driver {found['spec']['driver']}"


def plugin_report(api, *argv):
    """Return what `kubectl nodeplugin` prints with --json. Its kubectl calls go to the stand-in."""
    with kubectl_on(api):
        return printed(*argv, f"--kubeconfig={api.kubeconfig}", program=kubectl.main)
