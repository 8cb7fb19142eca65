"""What `hack/image`, `hack/render` and `hack/release` run."""
