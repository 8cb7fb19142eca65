"""Measurements, each beside its baseline in one run. `hack/bench` runs them."""
