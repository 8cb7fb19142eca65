"""Our own files, in the run and state directories. Internal, but for the names that moved here."""
