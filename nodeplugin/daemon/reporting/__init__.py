"""Reports and metrics, which only read."""
