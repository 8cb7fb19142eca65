"""This package fetches or builds the parts of a cluster on first use, and caches them."""
