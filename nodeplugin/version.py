"""The one place that states the version. After a change, run hack/render."""

__version__ = "0.3.0"
