"""`nodeplugin webhook` as a process, with a stand-in for the API server. Both are on loopback."""

import base64
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from testbed import RESOURCE, container, pod
from tests.admission_support import ALLOWED, by_class, member, self_signed
from tests.standins.webhook import issue, serving, tls_flags

GROUP = {"nodeplugin.io/group": "du"}
OBJECTS = {
    "/api/v1/namespaces/open": {"metadata": {"annotations": ALLOWED}},
    "/api/v1/namespaces/closed": {"metadata": {}},
    "/api/v1/namespaces/open/pods": {
        "metadata": {},
        "items": [pod("old", labels={"nodeplugin.io/member": "old-id"}, nodeName="cordoned")],
    },
    "/api/v1/nodes/cordoned": {
        "spec": {"unschedulable": True},
        "status": {"allocatable": {RESOURCE: "1"}},
    },
}


class ApiHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.partition("?")[0]
        status = 200 if path in OBJECTS else 500 if "broken" in path else 404
        if self.headers["Authorization"] != f"Bearer {self.server.token}":
            status = 401
        body = json.dumps(OBJECTS.get(path)).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with ThreadingHTTPServer(("127.0.0.1", 0), ApiHandler) as server:
        server.account = account = tmp_path_factory.mktemp("account")
        server.token = "first"
        (account / "token").write_text("first\n")
        (account / "ca.crt").write_text(issue(account))
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(account / "tls.crt", account / "tls.key")
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.flags = [
            f"--api-server=https://127.0.0.1:{server.server_port}",
            f"--service-account-dir={account}",
        ]
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def webhook(api, tmp_path_factory):
    with serving(tmp_path_factory.mktemp("webhook"), *api.flags) as running:
        yield running


def test_the_namespace_and_the_node_are_looked_up(webhook):
    assert webhook.review("/validate", pod("p", nodeName="cordoned"))["allowed"]
    refusal = webhook.review("/validate", pod("p", nodeName="../nodes/cordoned"), "closed")
    assert not refusal["allowed"]
    assert 'namespace "closed" does not allow' in refusal["status"]["message"]
    assert "names no node" in refusal["status"]["message"]


def test_a_class_as_a_resource_needs_the_namespaces_leave(webhook):
    assert webhook.review("/validate", pod("p", by_class()))["allowed"]
    refusal = webhook.review("/validate", pod("p", by_class()), "closed")
    assert 'container "app": namespace "closed" does not allow' in refusal["status"]["message"]
    assert "patch" in webhook.review("/mutate", pod("p", by_class(), labels=GROUP))
    assert not webhook.review("/validate", pod("p", by_class("many")))["allowed"]
    assert webhook.review("/mutate", pod("p", by_class("many")))["allowed"]


def test_the_patch_leaves_members_on_a_cordoned_node_behind(webhook):
    patch = base64.b64decode(webhook.review("/mutate", member("p", mode="required"))["patch"])
    assert b'"operator":"NotIn","values":["old-id"]' in patch


def test_a_failed_lookup_is_left_to_the_failure_policy(webhook):
    status, body = webhook.post("/validate", pod("p"), "broken")
    assert status == 503
    assert '"/api/v1/namespaces/broken" from the API server (status 500)' in body
    assert webhook.post("/mutate", member("p", mode="required"), "broken")[0] == 503


def test_preferences_and_ordinary_pods_need_no_lookup(webhook):
    assert "patch" in webhook.review("/mutate", member("p"), "broken")
    assert webhook.review("/validate", pod("p", container(mixed=False)), "broken")["allowed"]


def test_a_rotated_token_is_used(webhook, api):
    api.token = "second"
    assert webhook.post("/validate", pod("p"))[0] == 503
    (api.account / "token").write_text("second")
    assert webhook.review("/validate", pod("p"))["allowed"]


NO_REVIEWS = {
    "empty": b"",
    "binary": b"\xff",
    "incomplete": b'{"request": {"uid": "1"}}',
    "deep": b'{"other": ' + b"[" * 100_000,
    "bad-affinity": b'{"request": {"uid": "1", "namespace": "open", "object": '
    b'{"spec": {"affinity": {"podAffinity": {"terms": [null]}}}}}}',
}


@pytest.mark.parametrize("case", NO_REVIEWS)
def test_what_is_no_review_gets_a_400(webhook, case):
    status, reason = webhook.call("POST", "/validate", NO_REVIEWS[case])
    assert status == 400
    assert "expected an AdmissionReview" in reason


@pytest.mark.parametrize("resource", ["cpu", RESOURCE])
def test_a_bad_quantity_is_a_refusal_and_not_an_error(webhook, resource):
    manifest = pod("p", container(limits={resource: "1" * 8000 + "!"}))
    assert webhook.review("/mutate", manifest)["allowed"]
    response = webhook.review("/validate", manifest)
    assert not response["allowed"]
    assert "is not a quantity" in response["status"]["message"]


def test_a_reply_stays_short_however_many_faults_a_pod_has(webhook):
    strays = {f"nodeplugin.io/pool.gone{n}": "a" for n in range(900)}
    manifest = pod("p", *(container(f"c{n}") for n in range(50)), annotations=strays)
    status, body = webhook.post("/validate", manifest, "closed")
    assert status == 200
    assert len(body) < 3000
    assert "and 890 more faults" in body
    assert "does not allow shared CPUs" in body


def test_text_from_a_pod_cannot_forge_a_log_line(webhook):
    manifest = pod("p\nforged", annotations={"nodeplugin.io/guard": "\x1b[2J\nforged"})
    assert not webhook.review("/validate", manifest)["allowed"]
    log = webhook.logged("p\\nforged")
    assert "\nforged" not in log
    assert "\x1b" not in log


def test_a_new_certificate_is_served_at_once_and_a_broken_one_never(webhook):
    (webhook.directory / "tls.key").write_text(self_signed("localhost")[1])
    assert webhook.healthy()
    assert webhook.healthy()
    (webhook.directory / "tls.crt").unlink()
    assert webhook.healthy()
    assert webhook.logged("No such file").count("serving the previous certificate") == 2

    renewed = issue(webhook.directory)
    with pytest.raises(ssl.SSLCertVerificationError):
        webhook.healthy()
    webhook.trusted = renewed
    assert webhook.healthy()


def test_flags_choose_the_tickets_and_lift_the_namespace_rule(api, tmp_path):
    asking = container(mixed=False, limits={"example.com/pool": "1"})
    greedy = container(mixed=False, limits={"example.com/pool": "2"})
    with serving(tmp_path, *api.flags, "--any-namespace", "--resource=example.com/pool") as webhook:
        assert webhook.review("/validate", pod("p", asking), "closed")["allowed"]
        assert not webhook.review("/validate", pod("p", greedy), "closed")["allowed"]


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--tls-key=/no/such.key", "/no/such.key (No such file"),
        ("--service-account-dir=/no/such", "cannot read token and ca.crt in /no/such"),
        ("--api-server=http://127.0.0.1:1", '"http://127.0.0.1:1" must be https://'),
        ("--resource=cpu", '"cpu" is no ticket'),
        ("--address=127.0.0.1:99999", '"127.0.0.1:99999"'),
    ],
)
def test_bad_flags_exit_2(cli, api, flag, words):
    flags = [*tls_flags(api.account), *api.flags, "--address=127.0.0.1:1"]
    code, _, errors = cli("webhook", *flags, flag)
    assert code == 2
    assert words in errors


def test_a_port_in_use_exits_1(cli, api):
    address = f"127.0.0.1:{api.server_port}"
    code, _, errors = cli("webhook", *tls_flags(api.account), *api.flags, f"--address={address}")
    assert code == 1
    assert f"cannot listen on {address}" in errors


def test_reports_that_cannot_be_read_hold_no_pod_up(api, tmp_path, monkeypatch):
    monkeypatch.setitem(OBJECTS, "/apis/nodeplugin.io/v1alpha1/sharedcpunodes", {"items": 1})
    with serving(tmp_path, *api.flags, "--fleet") as webhook:
        assert "patch" not in webhook.review("/mutate", pod("p"))
        assert webhook.review("/validate", pod("p"))["allowed"]
        webhook.logged("sharedcpunodes")


def test_a_knob_that_the_daemons_do_not_allow_is_refused(webhook, api, tmp_path):
    tuned = pod("p", annotations={"nodeplugin.io/interrupts": "avoid"})
    fast = pod("p", annotations={"nodeplugin.io/governor": "performance"})
    # This webhook has not been told which knobs the daemons allow.
    assert webhook.review("/validate", fast)["allowed"]
    with serving(tmp_path, *api.flags, "--allow-tuning=interrupts") as told:
        assert told.review("/validate", tuned)["allowed"]
        message = told.review("/validate", fast)["status"]["message"]
    assert "nodeplugin.io/governor: it is not allowed; an administrator can add perf" in message


@pytest.mark.parametrize(
    ("fields", "warned"),
    [
        ({"args": ["-l", "$(EXCLUSIVE_CPUS)"]}, True),
        ({"env": [{"name": "LCORES", "value": "0@$(SHARED_CPUS)"}]}, True),
        ({"args": ["$$(EXCLUSIVE_CPUS)", "$EXCLUSIVE_CPUS", "$(OTHER)"]}, False),
        ({"args": ["$(SHARED_CPUS)"], "env": [{"name": "SHARED_CPUS", "value": "1"}]}, False),
    ],
)
def test_a_variable_that_the_kubelet_cannot_expand_is_warned_of(webhook, fields, warned):
    response = webhook.review("/validate", pod("p", container(**fields)))
    assert response["allowed"]
    assert ["nodeplugin.io/pin" in each for each in response["warnings"]] == [True] * warned
