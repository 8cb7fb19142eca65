"""Certificates and pods for the webhook's tests, with and without a cluster."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from nodeplugin import names
from testbed import RESOURCE, container, pod

ALLOWED = {"workload.mixedcpus.openshift.io/allowed": "true"}
BUDGET = names.BUDGET_RESOURCE
BY_CLASS = "deviceclass.resource.kubernetes.io/shared-cpus"


def self_signed(host):
    """Return a self-signed certificate for `host` and for loopback, and its key, both in PEM."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name.from_rfc4514_string(f"CN=test {x509.random_serial_number()}")
    now = datetime.now(UTC)
    hosts = [x509.DNSName(host), x509.IPAddress(ip_address("127.0.0.1"))]
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=1))
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return certificate.public_bytes(pem).decode(), private.decode()


def member(name, group="du", mode=None, **spec):
    annotations = {"nodeplugin.io/coschedule": mode} if mode else {}
    return pod(name, labels={names.GROUP_LABEL: group}, annotations=annotations, **spec)


def _burstable():
    app = container()
    app["resources"]["requests"] = {"memory": "32Mi"}
    return app


def by_class(amount="1", resource=BY_CLASS, under="limits", **fields):
    """Return a container that asks for a device class as a resource, and has no ticket."""
    app = container(mixed=False, **fields)
    app["resources"].setdefault(under, {})[resource] = amount
    return app


def _with_sidecar(**fields):
    sidecar = container("side", restartPolicy="Always", **fields)
    return pod("p", container(mixed=False), initContainers=[sidecar])


# Each case is a pod that the API server itself accepts, the container that the webhook's refusal
# names, and some words of that refusal.
REFUSED = {
    "burstable": (pod("p", _burstable()), "app", "not Guaranteed"),
    "best-effort": (pod("p", container(cpu=None)), "app", "not Guaranteed"),
    "loose-sibling": (
        pod("p", container(), container("log", cpu=None, mixed=False)),
        "app",
        'equal to its requests (fix container "log")',
    ),
    "loose-init": (
        pod("p", initContainers=[container("setup", cpu=None, mixed=False)]),
        "app",
        'equal to its requests (fix container "setup")',
    ),
    "fractional": (pod("p", container(cpu="1500m")), "app", "number of CPUs in place of 1500m"),
    "two-tickets": (pod("p", container(limits={RESOURCE: "2"})), "app", "more than one ticket"),
    "a-thousand": (pod("p", container(limits={RESOURCE: "1k"})), "app", "more than one ticket"),
    "both-names": (
        pod("p", container(limits={names.OPENSHIFT_RESOURCE: "1"})),
        "app",
        "more than one ticket",
    ),
    "budget-alone": (
        pod("p", container(), container("log", mixed=False, limits={BUDGET: "50"})),
        "log",
        "a budget but no shared pool",
    ),
    "bad-value": (
        pod("p", annotations={"nodeplugin.io/required-topology": "rack"}),
        "app",
        'nodeplugin.io/required-topology: bad "rack"',
    ),
    "bad-value-for-one": (
        pod("p", container(), container("b"), annotations={"nodeplugin.io/guard.b": "soon"}),
        "b",
        'nodeplugin.io/guard.b: bad "soon"',
    ),
    "bad-value-overridden": (
        pod("p", annotations={"nodeplugin.io/guard": "soon", "nodeplugin.io/guard.app": "true"}),
        "app",
        'nodeplugin.io/guard: bad "soon"',
    ),
    "bad-latency": (
        pod("p", annotations={"nodeplugin.io/wake-latency": "2ms"}),
        "app",
        'nodeplugin.io/wake-latency: bad "2ms"',
    ),
    "bad-coschedule": (member("p", mode="always"), "app", 'coschedule: bad "always"'),
    "unknown-key": (
        pod("p", annotations={"nodeplugin.io/pol": "a"}),
        "app",
        '"nodeplugin.io/pol"; did you mean "pool"?',
    ),
    "unknown-container": (
        pod("p", annotations={"nodeplugin.io/pool.ap": "a"}),
        "app",
        '"nodeplugin.io/pool.ap" is for a container that the pod lacks',
    ),
    "annotation-as-label": (
        pod("p", labels={"nodeplugin.io/coschedule": "required"}),
        "app",
        'unknown label "nodeplugin.io/coschedule"',
    ),
    "pod-level": (
        pod("p", resources={"limits": {"cpu": "2", "memory": "128Mi"}}),
        "app",
        "pod-level resources",
    ),
    "init": (pod("p", initContainers=[container("setup")]), "setup", "ordinary init container"),
    "init-alone": (
        pod("p", container(mixed=False), initContainers=[container("setup")]),
        "setup",
        "ordinary init container",
    ),
    "class-fractional": (pod("p", by_class(cpu="500m")), "app", "fractional"),
    "class-in-requests": (pod("p", by_class(under="requests", cpu="500m")), "app", "fractional"),
    "class-by-resource": (
        pod("p", by_class(resource=f"{BY_CLASS}-by-resource", cpu="500m")),
        "app",
        "fractional",
    ),
    "class-twice": (pod("p", by_class("2")), "app", f"{BY_CLASS}: 2; ask for 1"),
    "class-in-part": (pod("p", by_class("500m")), "app", f"{BY_CLASS}: 500m; ask for 1"),
    "class-and-ticket": (pod("p", container(limits={BY_CLASS: "1"})), "app", "keep one"),
    "fractional-sidecar": (_with_sidecar(cpu="500m"), "side", "fractional"),
    "greedy-sidecar": (_with_sidecar(limits={RESOURCE: "2"}), "side", "more than one ticket"),
}

ADMITTED = {
    "plain": pod("p"),
    "millicores": pod("p", container(cpu="2000m")),
    "budget": pod("p", container(limits={BUDGET: "50"})),
    "class": pod("p", by_class()),
    "class-and-budget": pod("p", by_class(limits={BUDGET: "50"})),
    "class-zero": pod("p", by_class("0", cpu="500m")),
    "own-class-and-budget": pod("p", by_class(resource=f"{BY_CLASS}-own", limits={BUDGET: "50"})),
    "sidecar": _with_sidecar(),
    "fractional-sibling": pod("p", container(), container("log", cpu="100m", mixed=False)),
    "init-with-no-ticket": pod("p", initContainers=[container("setup", mixed=False)]),
    "zero-tickets": pod("p", container(cpu=None, limits={RESOURCE: "0"})),
    "wishes": pod("p", annotations={"nodeplugin.io/pool.app": "a,*", "nodeplugin.io/guard": "5s"}),
    "ordinary": pod("p", container(cpu=None, mixed=False), annotations={"nodeplugin.io/x": ""}),
}
