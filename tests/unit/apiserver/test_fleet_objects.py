"""The fleet's custom resources, with no daemon and no API server."""

import msgspec
import pytest
import yaml

from nodeplugin.apiserver import fleet
from nodeplugin.config import settings
from tools import chart


@pytest.mark.parametrize(
    ("operator", "values", "matching"),
    [("In", ["a"], "a"), ("NotIn", ["a"], "b-"), ("Exists", [], "ab"), ("DoesNotExist", [], "-")],
)
def test_a_selector_reads_as_kubernetes_has_it(operator, values, matching):
    expression = {"key": "k", "operator": operator, "values": values}
    selector = msgspec.convert({"matchExpressions": [expression]}, fleet.Selector)
    nodes = {"a": {"k": "a"}, "b": {"k": "b"}, "-": {}}
    assert "".join(name for name, labels in nodes.items() if selector.matches(labels)) == matching


def test_the_schemas_describe_each_field_that_the_code_has():
    def of_schema(schema):
        fields = schema.get("items", schema).get("properties", {})
        assert all(each.get("description") for each in fields.values()), schema
        return {name: of_schema(each) for name, each in fields.items()}

    def of_type(kind):
        kind = getattr(kind, "item_type", None) or getattr(kind, "types", [kind])[0]
        return {f.encode_name: of_type(f.type) for f in getattr(kind, "fields", ())}

    documents = yaml.safe_load_all((chart.RENDERED / "crds.yaml").read_text())
    node, policies = (
        each["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]
        for each in documents
        if each and each["kind"] == "CustomResourceDefinition"
    )
    described = of_schema(policies["spec"])
    assert set(described["config"]) == set(settings._CONFIG_KEYS)
    assert set(described["config"]["pools"]) == set(settings._POOL_KEYS)
    for found, kind in (
        (described | {"config": {}}, fleet.PolicySpec),
        (of_schema(node["spec"]), fleet.SharedCpuNodeSpec),
        (of_schema(node["status"]), fleet.SharedCpuNodeStatus),
    ):
        assert found == of_type(msgspec.inspect.type_info(kind))
