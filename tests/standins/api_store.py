"""The objects of a stand-in API server, and its answers to requests, with no network."""

import copy
import itertools
import re
import threading
import time

from nodeplugin.apiserver.objects import timestamp

NODE = "node-1"
_PATH = r"/(?:api|apis/[^/]+)/[^/]+(?:/namespaces/[^/]+)?/([^/]+)(?:/([^/]+)(?:/status)?)?"


def selects(query, found):
    """Tell whether a query selects an object. It can ask for a name, or that a label be present."""
    key, _, name = query.get("fieldSelector", "").partition("=")
    if key == "metadata.name" and name != found["metadata"].get("name", name):
        return False
    return query.get("labelSelector") in (None, *found["metadata"].get("labels", ()))


def _merged(old, patch):
    if not isinstance(patch, dict):
        return patch
    old = old or {}
    both = old | {key: _merged(old.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in both.items() if value is not None}


def _patched(old, operations):
    """Apply a JSON patch. Raise LookupError if it does not fit."""
    new = copy.deepcopy(old)
    for each in operations:
        *way, last = each["path"].split("/")[1:]
        parent = new
        for key in way:
            parent = parent[key]
        last = int(last) if last.isdigit() else last
        if each["op"] == "test":
            if parent[last] != each["value"]:
                raise LookupError(each["path"])
        elif each["op"] == "remove":
            del parent[last]
        elif last == "-":
            parent.append(each["value"])
        else:
            parent[last] = each["value"]
    return new


class ApiStore:
    def __init__(self):
        self.claims, self.requests, self.events, self.watchers = {}, [], [], []
        self.objects = {
            resource: {} for resource in ("resourceslices", "nodes", "leases", "events")
        }
        self.slices = self.objects["resourceslices"]
        self.objects["nodes"][NODE] = {"metadata": {"name": NODE, "uid": "node-uid"}}
        self.version, self.class_status = "v1.34.3", 200
        self.consumable, self.capacity, self.class_resource = False, {}, None
        self.lock, self._uids = threading.RLock(), itertools.count()
        self.clock = time.time

    def back_up(self):
        return copy.deepcopy(self.objects), list(self.events)

    def restore(self, backup):
        """Go back to a backup as etcd does: versions come again, and no watch is told."""
        with self.lock:
            for resource, objects in copy.deepcopy(backup[0]).items():
                self.objects[resource].clear()
                self.objects[resource] |= objects
            self.events[:] = backup[1]

    def send_to_watchers(self, event):
        """Send an event to every watch. An event of None ends the watches."""
        for watcher in list(self.watchers):  # not to one that resumes meanwhile
            watcher.put(event)

    def install_fleet(self):
        self.objects |= {"sharedcpupolicies": {}, "sharedcpunodes": {}}
        return self

    def answer(self, method, path, query, body):
        resource, name = re.fullmatch(_PATH, path).groups()
        if (method, resource, name) == ("GET", "nodes", NODE):
            status = {"capacity": self.capacity, "nodeInfo": {"kubeletVersion": self.version}}
            return 200, self.objects["nodes"][NODE] | {"status": status}
        if resource == "deviceclasses":
            return self.class_status, {"spec": {"extendedResourceName": self.class_resource or ""}}
        if resource == "resourceclaims":
            return (
                (200, self.claims[name]) if name in self.claims else (404, {"message": "no claim"})
            )
        if resource not in self.objects:
            return 404, {}
        if (method, resource) == ("GET", "nodes") and name in self.objects["nodes"]:
            return 200, self.objects["nodes"][name]
        if method == "GET":
            items = [each for each in self.objects[resource].values() if selects(query, each)]
            return 200, {"metadata": {"resourceVersion": str(len(self.events))}, "items": items}
        old = self.objects[resource].get(name := name or body["metadata"]["name"])
        if not old and method != "POST":
            return 404, {}
        if method == "DELETE":
            if (body or {}).get("preconditions", {}).get("uid") not in (
                None,
                old["metadata"]["uid"],
            ):
                return 409, {}
            return 200, self.delete(name, resource)
        if method == "PATCH":
            try:
                changed = _patched(old, body) if isinstance(body, list) else _merged(old, body)
            except LookupError:
                return 422, {"message": "the server rejected our request"}
            return 200, self.put(resource, changed)
        if old and old["metadata"]["resourceVersion"] != body["metadata"].get("resourceVersion"):
            return 409, {}
        return 200, self.put(
            resource, self.as_stored(body) if resource == "resourceslices" else body
        )

    def put(self, resource, body):
        with self.lock:
            old = self.objects[resource].get(
                name := body["metadata"]["name"], {"metadata": {}, "spec": 0}
            )
            now = timestamp(self.clock())
            if resource == "sharedcpunodes":
                body = body | {"spec": {"cordon": [], "drain": []} | body.get("spec", {})}
            metadata = body["metadata"] | {
                "creationTimestamp": old["metadata"].get("creationTimestamp", now),
                "uid": old["metadata"].get("uid") or str(next(self._uids)),
                "resourceVersion": str(len(self.events) + 1),
                "generation": old["metadata"].get("generation", 0)
                + (old.get("spec") != body.get("spec")),
            }
            if "renewTime" in (body.get("spec") or ()) and old.get("spec") != body["spec"]:
                fields = {"f:spec": {"f:renewTime": {}}}
                metadata["managedFields"] = [{"time": now, "fieldsV1": fields}]
            self.objects[resource][name] = stored = body | {"metadata": metadata}
            return self._announce("MODIFIED" if old["metadata"] else "ADDED", resource, stored)

    def change(self, resource, name, **patch):
        with self.lock:
            return self.put(resource, _merged(self.objects[resource][name], patch))

    def as_stored(self, body):
        """Return a ResourceSlice as the real API server would store it."""
        for device in () if self.consumable else body["spec"]["devices"]:
            device.pop("allowMultipleAllocations", None)
        for device in body["spec"]["devices"]:
            for each in device.get("capacity", {}).values():
                each["value"] = re.sub("000$", "k", each["value"])
        body["spec"]["devices"] = body["spec"]["devices"] or None
        return body

    def delete(self, name, resource="resourceslices"):
        with self.lock:
            return self._announce("DELETED", resource, self.objects[resource].pop(name))

    def bookmark(self, resource):
        """Move the version on, and tell the watches of `resource` that have asked for bookmarks."""
        with self.lock:
            version = str(len(self.events) + 1)
            self._announce("BOOKMARK", resource, {"metadata": {"resourceVersion": version}})
            return version

    def _announce(self, kind, resource, found):
        self.events.append(event := {"type": kind, "of": resource, "object": found})
        self.send_to_watchers(event)
        return found

    def seats(self):
        """Return the numbers of the listed seats, by each pool's key."""
        specs = [each["spec"] for each in list(self.slices.values())]
        return {
            spec["pool"]["name"].partition("/")[2]: [
                int(d["name"][5:] or -1) for d in spec["devices"] or ()
            ]
            for spec in specs
        }

    def devices(self):
        """Return the first device of each pool that has any, by the pool's key."""
        specs = [each["spec"] for each in list(self.slices.values())]
        return {s["pool"]["name"].partition("/")[2]: s["devices"][0] for s in specs if s["devices"]}

    def writes(self):
        return [request for request in self.requests if request[0] != "GET"]
