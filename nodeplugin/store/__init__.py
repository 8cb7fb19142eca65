"""Our own files, in the run directory and the state directory."""
