"""Our config and other programs', read from bytes with no I/O."""

from nodeplugin.config.settings import Config, Pool

__all__ = ["Config", "Pool"]
