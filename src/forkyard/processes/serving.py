"""The other half of workers.py: a template that warms up once, and whose forks each build an object to be called."""

import os
import sys
from typing import Any

from forkyard.core.errors import AttemptError, ForkyardError, LimitReached
from forkyard.core.text import redact
from forkyard.processes.channel import Channel, serve_forks

COMMAND = (sys.executable, "-P", "-m", "forkyard.processes.serving")


def _serve(channel: Channel) -> None:
    target: Any = None
    channel.receive()
    channel.send(os.getpid())
    while True:
        request, answer = channel.receive(), None
        try:
            if target is None:
                target = request()
            else:
                answer = getattr(target, request[0])(*request[1])
        except ForkyardError as error:
            answer = type(error)(redact(str(error), os.environ))
        except Exception as error:
            kind = LimitReached if isinstance(error, MemoryError) else AttemptError
            answer = kind(redact(f"{type(error).__name__}: {error}", os.environ))
        channel.send(answer)


if __name__ == "__main__":
    control = Channel.from_stdin()
    control.receive()()
    control.send(None)
    serve_forks(control, _serve)
