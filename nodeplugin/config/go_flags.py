"""Parses the command lines of the kubelet, the runtimes, k3s and RKE2."""

from collections.abc import Iterable

from nodeplugin.config.documents import Value, dig


def parse_flags(argv: Iterable[str]) -> list[tuple[str, str]]:
    """Return the name and value of each `--name=value` or `--name value`.

    A `_` in a name becomes `-`, as these programs accept either.
    """
    flags: list[tuple[str, str]] = []
    wants_value = False
    for word in argv:
        if word.startswith("-"):
            name, equals, value = word.lstrip("-").partition("=")
            flags.append((name.replace("_", "-"), value))
            wants_value = not equals
        elif wants_value:
            flags[-1] = (flags[-1][0], word)
            wants_value = False
    return flags


def rancher_flags(configs: Iterable[Value], argv: Iterable[str]) -> list[tuple[str, str]]:
    """Return the kubelet's flags from `kubelet-arg` in the config and flags of k3s or RKE2."""
    words: list[Value] = []
    for config in configs:
        for key in ("kubelet-arg", "kubelet-arg+"):
            if (value := dig(config, key)) is not None:
                if not key.endswith("+"):
                    words.clear()
                words += value if isinstance(value, list) else [value]
    words += [value for name, value in parse_flags(argv) if name == "kubelet-arg"]
    return parse_flags(f"--{word}" for word in words)
