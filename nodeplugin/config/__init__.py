"""Parses our config and those of other programs. It takes bytes, and does no I/O."""

from nodeplugin.config.settings import Config, Pool

__all__ = ["Config", "Pool"]
