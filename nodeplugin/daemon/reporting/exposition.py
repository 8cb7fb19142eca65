"""Writes Prometheus's text format. Its client library would add 7 MiB, most of it for TLS."""

from collections.abc import Mapping, Sequence
from itertools import accumulate

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_PREFIX = "nodeplugin_"
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


def gauge(name: str, text: str, value: float) -> str:
    return _head(name, text, "gauge") + _sample(name, value)


def counter(name: str, text: str, value: float) -> str:
    return _head(f"{name}_total", text, "counter") + _sample(f"{name}_total", value)


def gauges(name: str, text: str, label: str, values: Mapping[str, float]) -> str:
    return _head(name, text, "gauge") + _samples(name, label, values)


def counters(name: str, text: str, label: str, values: Mapping[str, float]) -> str:
    return _head(f"{name}_total", text, "counter") + _samples(f"{name}_total", label, values)


def histograms(
    name: str,
    text: str,
    label: str,
    bounds: Sequence[float],
    counts: Mapping[str, Sequence[int]],
    sums: Mapping[str, float],
) -> str:
    """Format a histogram for each key of `counts`.

    Each list in `counts` has a count for every bound, and a last count for all values above them.
    """
    lines = [_head(name, text, "histogram")]
    for key, each in sorted(counts.items()):
        for bound, total in zip([*map(str, bounds), "+Inf"], accumulate(each), strict=True):
            lines.append(_sample(f"{name}_bucket", total, (label, key), ("le", bound)))
        lines.append(_sample(f"{name}_count", sum(each), (label, key)))
        lines.append(_sample(f"{name}_sum", sums[key], (label, key)))
    return "".join(lines)


def _head(name: str, text: str, kind: str) -> str:
    return f"# HELP {_PREFIX}{name} {text}\n# TYPE {_PREFIX}{name} {kind}\n"


def _samples(name: str, label: str, values: Mapping[str, float]) -> str:
    return "".join(_sample(name, value, (label, key)) for key, value in sorted(values.items()))


def _sample(name: str, value: float, *labels: tuple[str, str]) -> str:
    pairs = ",".join(f'{label}="{key.translate(_ESCAPES)}"' for label, key in labels)
    return f"{_PREFIX}{name}{pairs and f'{{{pairs}}}'} {float(value)}\n"
