"""This package holds the code that `hack/image`, `hack/render` and `hack/release` run."""
