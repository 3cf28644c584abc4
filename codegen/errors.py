"""The generator's exception."""


class GeneratorError(Exception):
    """The generator cannot go on. The message says why."""
