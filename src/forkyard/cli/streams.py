"""Standard output and error that may be a full disk or a closed pipe.

A command goes on when it cannot print, so it still stores its work, writes its files and exits with its verdict.
"""

import io
import sys
from typing import Any, TextIO


class _Descriptor(io.FileIO):
    """Keeps its first error, and drops all that is written from then on."""

    error: OSError | None = None

    def write(self, data: Any, /) -> int:
        if self.error is None:
            try:
                return super().write(data)
            except OSError as error:
                self.error = error
        return len(data)


def protect() -> None:
    if sys.__stdout__ and sys.stdout is sys.__stdout__:
        sys.stdout = _protected(sys.__stdout__)
    if sys.__stderr__ and sys.stderr is sys.__stderr__:
        sys.stderr = _protected(sys.__stderr__)


def _protected(stream: io.TextIOWrapper) -> TextIO:
    """A task's text may not fit the terminal's encoding."""
    buffer = io.BufferedWriter(_Descriptor(stream.fileno(), "w", closefd=False))
    by_line = stream.line_buffering or stream.write_through
    return io.TextIOWrapper(buffer, stream.encoding, "backslashreplace", line_buffering=by_line)


def output_error() -> OSError | None:
    """Why not all that was printed so far has arrived."""
    print(end="", flush=True)
    descriptor = getattr(getattr(sys.stdout, "buffer", None), "raw", None)
    return descriptor.error if isinstance(descriptor, _Descriptor) else None
