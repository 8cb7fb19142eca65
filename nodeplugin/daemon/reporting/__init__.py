"""The daemon's reports, metrics and log of changes. They read its state and never change it."""
