"""The pods for which the chart has the API server call the webhook."""

import json

import yaml

from nodeplugin.admission.claims import CLASS_RESOURCES
from tools import chart


def test_each_webhook_knows_the_resources_that_stand_for_our_classes():
    text = chart.template("--set=config.sharedCpus=2-3,webhook.enabled=true,dra.enabled=true")
    found = [each for part in yaml.safe_load_all(text) for each in (part or {}).get("webhooks", ())]
    assert len(found) == 4
    for webhook in found:
        expression = webhook["matchConditions"][-1]["expression"]
        assert json.dumps(CLASS_RESOURCES, separators=(",", ":")) in expression
        assert expression.startswith("!") == ("-claims" in webhook["name"])
