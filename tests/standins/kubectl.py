"""A stand-in kubectl, through which the plugin works on a stand-in API server's objects."""

import contextlib
import io
import json
import os
import subprocess
from typing import NamedTuple
from unittest import mock

from nodeplugin import kubectl


def kubectl_on(api, before_patch=lambda: None):
    """Return a context in which each call of kubectl goes to `api`, and is noted by the mock."""

    def run(command, **_):
        flags = dict(word.partition("=")[::2] for word in command)
        verb, resource, *name = (word for word in command[1:] if not word.startswith("-"))
        path = "/".join(["/api/v1", resource.partition(".")[0], *name])
        if verb == "patch":
            before_patch()
        with api.lock:
            if verb == "get":
                status, printed = 200, _get(api, path, flags)
            else:
                status, answer = api.answer("PATCH", path, {}, json.loads(flags["--patch"]))
                printed = json.dumps(answer)
        outputs = (printed.encode(), b"") if status == 200 else (b"", printed.encode())
        return subprocess.CompletedProcess(command, status != 200, *outputs)

    return mock.patch.object(subprocess, "run", side_effect=run)


def _get(api, path, flags):
    query = {"labelSelector": flags.get("--selector")}
    query["fieldSelector"] = flags.get("--field-selector", "")
    items = api.answer("GET", path, query, None)[1].get("items", [])
    if namespace := flags.get("--namespace"):
        items = [each for each in items if each["metadata"]["namespace"] == namespace]
    if "--no-headers" in flags:
        return "".join(f"{each['metadata']['name']}   Ready\n" for each in items)
    more = {"namespace": "nodeplugin"} if path.endswith("/leases") else {}
    more |= {} if "--show-managed-fields" in flags else {"managedFields": []}
    return json.dumps({"items": [each | {"metadata": each["metadata"] | more} for each in items]})


class Said(NamedTuple):
    code: int
    out: str
    err: str

    def json(self):
        return json.loads(self.out)


def run_plugin(api, line, **hooks):
    """Run `kubectl nodeplugin` with the words of `line`, on a wide terminal."""
    out, err = io.StringIO(), io.StringIO()
    with (
        kubectl_on(api, **hooks),
        mock.patch.dict(os.environ, COLUMNS="400"),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        code = kubectl.main(line.split())
    return Said(code, out.getvalue(), err.getvalue())
