"""Failures that a person can act on. Any other exception is a bug and keeps its traceback."""


class BadInputError(ValueError):
    """A flag, file or value is wrong. Commands exit with 2."""


class OperationError(Exception):
    """The input was fine, but the work could not be done. Commands exit with 1."""
