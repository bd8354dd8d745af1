"""The errors that end a command with a message instead of a result."""


class BisectError(Exception):
    """Something that stops the work. The message says what was wrong and what to do."""


class UsageError(BisectError):
    """A bad argument or input file."""


class SetupError(BisectError):
    """No comparison is possible here: a target cannot be installed or started, or the reference cannot run."""
