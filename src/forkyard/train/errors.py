"""What training raises besides the errors of `core`."""

from forkyard.core.errors import BadInput, CheckFailed


class TooLarge(BadInput):
    """The recipe would not fit in this machine's memory."""


class NothingToLearn(CheckFailed):
    """A stage has no success to imitate, or no group with both a pass and a failure."""
