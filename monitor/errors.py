"""The one exception that users are meant to see."""


class InputError(ValueError):
    """A contract, log, option or state that cannot be used. The message says what to change."""
