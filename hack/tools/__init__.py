"""What `hack/image` and `hack/render` run."""
