"""Works out what `plan` proposes: the cores, the files and the steps. It does no I/O."""
