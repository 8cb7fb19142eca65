"""Our config and other programs', read from bytes with no I/O.

Released names here are public; modules that came later are internal.
"""

from nodeplugin.config.settings import MAX_CONTAINERS, Config, Pool, parse_config, parse_pool_cpus
from nodeplugin.config.values import parse_cpus

__all__ = ["MAX_CONTAINERS", "Config", "Pool", "parse_config", "parse_cpus", "parse_pool_cpus"]
