"""Our config and other programs', read from bytes with no I/O. The names here are public."""

from nodeplugin.config.settings import (
    MAX_CONTAINERS,
    Config,
    Pool,
    parse_config,
    parse_cpus,
    parse_pool_cpus,
)

__all__ = ["MAX_CONTAINERS", "Config", "Pool", "parse_config", "parse_cpus", "parse_pool_cpus"]
