"""Values of the chart that clash with each other, or that lie at the edge of what is valid."""

import json

from tools import chart

EVERYTHING = (
    "--set=config.sharedCpus=2-3,fleet.enabled=true,networkPolicy.enabled=true,webhook.enabled=true"
    ",metrics.podMonitor.enabled=true,metrics.alerts.enabled=true,metrics.dashboard.enabled=true"
    ",openshift.enabled=true,tuning.enabled=true,webhook.certificate.source=openshift"
)
MANAGEMENT = "target.workload.openshift.io/management"
ODD = {"a": "1", "b": "true", "c": "", "d": "1e3", "on": "010", "example.com/" + "k" * 63: "v" * 63}

# Each has a release's name and its values. The API server must take all that they give.
CLASHING = {
    "labels": (
        "nodeplugin",
        {
            "commonLabels": {"site": "all", "team": "ran", "grafana_dashboard": "0"},
            "podLabels": {"site": ""},
            "podAnnotations": {MANAGEMENT: "{}"},
            "metrics": {
                "podMonitor": {"labels": {"site": "all"}},
                "alerts": {"labels": {"site": "rules"}},
            },
        },
    ),
    "text that looks like numbers": ("123", {"commonLabels": ODD, "nodeSelector": ODD}),
    "large numbers": (
        "n" * 53,
        {"minReadySeconds": 10**6, "maxUnavailable": 10**6, "webhook": {"replicas": 10**6}},
    ),
    "one directory": (
        "nodeplugin",
        {
            "criSocket": "/data/run/cri.sock",
            "cdiDir": "/data/run/",
            "nriSocket": "/run/nodeplugin/nri.sock",
            "devicePluginDir": "/var/lib/kubelet/pod-resources",
        },
    ),
    "named like the webhook": ("cpus-webhook", {}),
    "a surge alone": ("a.b", {"updateStrategy": {"rollingUpdate": {"maxSurge": "10%"}}}),
    "removed defaults": (
        "nodeplugin",
        {"maxUnavailable": None, "logFormat": None, "resources": None, "tolerations": None},
    ),
    "limits in other units": (
        "nodeplugin",
        {"resources": {"limits": {"cpu": 0.01, "memory": "0.0625Gi", "example.com/a": 1}}},
    ),
}


def template(directory, values, release="nodeplugin", *flags):
    (file := directory / "values.json").write_text(json.dumps(values))
    return chart.template(EVERYTHING, f"--values={file}", *flags, release=release)
