"""A seeded run of faults against a real node. `hack/soak` runs it."""
