"""Deciding whose fault an exception is. The agent's own is graded, since retrying it would inflate the score."""

import asyncio
import dis
import os
import re
import traceback
from collections.abc import Iterator, Sequence
from types import FrameType, TracebackType

from forkyard.agents.requests import HTTP_CLIENTS
from forkyard.core.episodes import Failure
from forkyard.core.errors import AttemptError, ContextOverflow, ForkyardError, LayerError, PermanentError
from forkyard.core.text import redact, shorten
from forkyard.models.failures import describe, is_overflow, is_permanent

# A class's name counts only where a network client defines it: the agent's own code has timeouts too.
_CLIENTS = HTTP_CLIENTS | {"requests", "urllib", "botocore", "google", "azure", "litellm", "websockets"}
_TRANSPORT = re.compile(r"Connect|Timeout|Transport|Network|RateLimit|Unavailable|Overloaded|URLError|IncompleteRead")
_SETUP = re.compile(r"Authenticat|Credentials|^(OpenAI|Anthropic)Error$")


def outside_cause(error: BaseException, acted: bool) -> AttemptError | ContextOverflow | None:
    """What lies behind an exception that an agent raised, unless it is the agent's own doing."""
    for link in _chain(error):
        if isinstance(link, AttemptError | ContextOverflow):
            return link
        names = [kind.__name__ for kind in type(link).__mro__ if kind.__module__.partition(".")[0] in _CLIENTS]
        text = f"the agent stopped with {type(link).__name__}: {shorten(redact(describe(link), os.environ), 600)}"
        response = getattr(link, "response", None)
        status = getattr(link, "status_code", None) or getattr(response, "status_code", None)
        status = status or getattr(link, "code", None)
        if isinstance(status, int) and 400 <= status < 600:
            if is_overflow(status, text):
                return ContextOverflow(text)
            if status not in (400, 422) or not acted:  # later on, those two may refuse what the agent's model wrote
                return PermanentError(text) if is_permanent(status, text) else AttemptError(text)
            return None
        if isinstance(link, TimeoutError) and isinstance(link.__cause__, asyncio.CancelledError):
            return None  # the agent's own deadline
        frames = [frame for frame, _ in traceback.walk_tb(link.__traceback__)]
        if any(map(_TRANSPORT.search, names)) or _from_a_socket(link, frames):
            return AttemptError(text)
        if isinstance(link, KeyError) and frames and frames[-1].f_globals is vars(os):
            return PermanentError(f"the agent needs the variable {link}")
        if any(map(_SETUP.search, names[:1])) or isinstance(link, ImportError):
            return PermanentError(text)
    return None


def _from_a_socket(error: BaseException, frames: Sequence[FrameType]) -> bool:
    if isinstance(error, ConnectionError):
        return not isinstance(error, BrokenPipeError)
    raised_in = frames[-1].f_globals.get("__name__", "").partition(".")[0] if frames else ""
    return isinstance(error, OSError) and raised_in in {"socket", "ssl", *HTTP_CLIENTS}


def _chain(error: BaseException | None, depth: int = 0) -> Iterator[BaseException]:
    if error is not None and depth < 20:
        yield error
        if isinstance(error, BaseExceptionGroup):
            inner: Sequence[BaseException | None] = error.exceptions
        else:
            inner = [error.__cause__ or (error.__context__ if _raised_in_its_place(error) else None)]
        for one in inner:
            yield from _chain(one, depth + 1)


def _raised_in_its_place(error: BaseException) -> bool:
    """Whether the handler of its context raised it. If a fallback failed instead, the context was dealt with."""
    handled, last = error.__context__ and error.__context__.__traceback__, error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if not isinstance(handled, TracebackType) or not last:
        return True
    raised = dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    return raised and last.tb_frame.f_globals is handled.tb_frame.f_globals


def failure(error: Exception) -> Failure:
    """An unforeseen exception keeps its traceback."""
    text = str(error) if isinstance(error, ForkyardError) else "".join(traceback.format_exception(error))[-4000:]
    permanent, by_layer = isinstance(error, PermanentError), isinstance(error, LayerError)
    return Failure(message=redact(text, os.environ), permanent=permanent, by_layer=by_layer)
