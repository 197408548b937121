"""The error that users are meant to read."""


class InputError(ValueError):
    """A file, structure or setting cannot be used. The message says which and why."""
