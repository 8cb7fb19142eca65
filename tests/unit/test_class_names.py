"""No two classes of the product have the same name."""

import ast
from collections import defaultdict

from testbed.shell import CHECKOUT


def test_no_class_name_is_defined_twice():
    modules = defaultdict(list)
    for path in CHECKOUT.glob("nodeplugin/**/*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ClassDef):
                modules[node.name].append(str(path.relative_to(CHECKOUT)))
    assert "Hooks" in modules
    assert {name: paths for name, paths in modules.items() if len(paths) > 1} == {}
