"""How `top --noise` and `verify` show the noise on exclusive CPUs."""

from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from nodeplugin.text import printable, some
from nodeplugin.verify.noise import CpuNoise, Source


def noise_report(found: Sequence[CpuNoise]) -> list[dict[str, object]]:
    return [
        {
            "container": noise.promise.name,
            "cpu": noise.cpu,
            "pollers": [
                {
                    "id": p.id,
                    "name": p.name,
                    "waitedSeconds": p.waited,
                    "preemptions": p.preemptions,
                }
                for p in noise.pollers
            ],
            "sources": [
                {
                    "kind": source.kind,
                    "name": source.name,
                    "owner": source.owner or None,
                    "count": source.count,
                    "seconds": source.seconds,
                    "remedy": source.remedy,
                }
                for source in noise.sources
            ],
        }
        for noise in found
    ]


def draw_noise(found: Sequence[CpuNoise]) -> Group:
    """Draw the noise on each CPU. Sources that share a remedy stand together, above it."""
    parts: list[RenderableType] = []
    for noise in found:
        waits = some(
            f"{p.name} waited {1000 * p.waited:.2f} ms, preempted {p.preemptions} times"
            for p in noise.pollers
        )
        headline = f"CPU {noise.cpu} of {noise.promise.name}: {waits or 'none of its threads ran'}"
        parts.append(Text(printable(headline), style="bold"))
        by_remedy: dict[str, list[Source]] = {}
        for source in noise.sources:
            by_remedy.setdefault(source.remedy, []).append(source)
        for remedy, sources in by_remedy.items():
            parts += [Padding.indent(Text(printable(str(source))), 2) for source in sources]
            parts.append(Padding.indent(Text(f"Remedy: {remedy}", style="cyan"), 4))
        parts.append(Text())
    return Group(*parts)
