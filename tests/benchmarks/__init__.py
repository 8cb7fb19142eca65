"""The benchmarks, which `hack/bench` runs. Each measures its baseline in the same run."""
