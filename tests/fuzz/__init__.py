"""Our parsers under arbitrary input. `hack/fuzz` runs them with atheris."""
