"""The version, for the package's metadata too."""

__version__ = "0.2.0"
