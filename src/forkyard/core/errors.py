"""Errors, by who hears of them: the user, the runner or the agent."""

from typing import Any


class ForkyardError(Exception):
    """The root of every error that Forkyard raises on purpose."""

    paid: Any = None  # the Usage of the tries of a model's request that ended in this error


class BadInput(ForkyardError, ValueError):
    """A file or option is wrong. The message gives the file, the place and the cause."""


class CheckFailed(ForkyardError):
    """The input is sound, but a check on the work failed, so going on would be useless or misleading."""


class StoreError(ForkyardError, OSError):
    """The run folder could not be written. What was stored before is intact."""


class AttemptError(ForkyardError):
    """Something that the agent did not cause went wrong, so the attempt has no score."""


class PermanentError(AttemptError):
    """An attempt error that trying again would not mend, such as a wrong key or a broken task."""


class Diverged(PermanentError):
    """The world does not answer as it did when the episode was played."""


class LayerError(PermanentError):
    """A layer cannot do what it says, as when its code fails or it names an unknown tool."""


class LimitReached(AttemptError):
    """A call ran out of time or memory, or its process died. The runner finds out whether its arguments did that."""


class Unreachable(LimitReached):
    """A tool could not connect to something. Its arguments may have named that too."""


class SandboxError(AttemptError):
    """A sandbox did not start, or is gone."""


class ConnectionLost(SandboxError):
    """A request to a sandbox broke off. The sandbox itself may be well."""


class NoShell(SandboxError):
    """A sandbox cannot start, because its /bin/sh is missing or broken."""


class OverBudget(ForkyardError):
    """The limit on cost or on rollouts is reached. All that was played is stored."""


class ToolError(ForkyardError):
    """Raised by a tool to reject a call. Its writes are rolled back and the agent reads the message."""


class ContextOverflow(ForkyardError):
    """The conversation no longer fits the model."""


class OutOfTime(ForkyardError):
    """A harness used up its time. The attempt is graded as it stands."""


class HarnessQuit(ForkyardError):
    """A harness gave up although its model answered. The attempt is graded as it stands."""


class NothingRecorded(ForkyardError):
    """A recorded user is asked for more than they said."""


class EpisodeOver(BaseException):
    """Stops an agent that acts after the end. Like cancellation, it passes through `except Exception`."""
