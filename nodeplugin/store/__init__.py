"""Our own files, in the run and state directories."""
