"""What an error from a model's server means, in whichever client it was raised."""

import math
import re
import time
from collections.abc import Callable
from contextlib import suppress
from email.utils import parsedate_to_datetime

_OVERFLOW = re.compile(
    r"context[ _](length|window|size|limit)|maximum (model|context) length|prompt is too long|too many (input )?tokens"
    r"|input is too long|request_too_large|exceeds? .{0,30}(context|maximum number of tokens)",
    re.IGNORECASE,
)
_RATE_LIMIT = re.compile(r"rate.?limit|tokens per minute|please wait", re.IGNORECASE)


def describe(error: BaseException) -> str:
    """An SDK's message leaves out the error's code, and at times all that the server or the network said."""
    root = error
    while root.__cause__:
        root = root.__cause__
    text = str(error) or type(error).__name__
    detail = str(getattr(error, "body", None) or root)
    return text if detail in text else f"{text} {detail}"


def is_rate_limit(text: str) -> bool:
    return bool(_RATE_LIMIT.search(text))


def is_overflow(status: int, text: str) -> bool:
    too_long = status == 413 or (status in (400, 422, 500) and bool(_OVERFLOW.search(text)))
    return too_long and not is_rate_limit(text)


def is_permanent(status: int, text: str) -> bool:
    return (status < 500 and status not in (408, 409, 413, 424, 429)) or "insufficient_quota" in text


def retry_after(error: BaseException) -> float | None:
    """The seconds that the server asks to wait."""
    headers = getattr(error, "headers", None) or getattr(getattr(error, "response", None), "headers", {})
    value = headers.get("retry-after", "")
    readers: list[Callable[[], float]] = [
        lambda: float(headers.get("retry-after-ms", "")) / 1000,
        lambda: float(value),
        lambda: parsedate_to_datetime(value).timestamp() - time.time(),
        lambda: float(getattr(error, "retry_after", None) or ""),  # Gemini's is in the body
    ]
    for read in readers:
        with suppress(ValueError):
            seconds = read()
            return max(seconds, 0.05) if math.isfinite(seconds) and seconds > 0 else None
    return None
