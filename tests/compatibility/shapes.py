"""Turns nested values into lines of text."""

_TYPES = {
    dict: "object",
    list: "array",
    str: "string",
    int: "number",
    float: "number",
    bool: "boolean",
    type(None): "null",
}


def walk(value, path=""):
    """Yield every value nested in `value`, with its path as jq writes it."""
    if isinstance(value, dict):
        children = [(f"{path}.{key}", child) for key, child in value.items()]
    else:
        children = [(f"{path}[]", child) for child in value] if isinstance(value, list) else []
    for child_path, child in children:
        yield child_path, child
        yield from walk(child, child_path)


def key_paths(value, title=""):
    return {f"{title} {path} {_TYPES[type(child)]}".strip() for path, child in walk(value)}
