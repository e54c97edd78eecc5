"""A worker: builds an engine, and answers calls on copies of it. Any copy can be copied again, mid-game."""

import faulthandler
import json
import pkgutil
import sys
from functools import partial

from forkyard.core.errors import BadInput
from forkyard.processes.channel import Channel, serve_forks
from forkyard.processes.copying import serve_copies


def main() -> None:
    faulthandler.enable()
    channel = Channel.from_stdin()
    channel.receive()
    try:
        engine = pkgutil.resolve_name(f"{__package__}.{sys.argv[1]}")(**json.loads(sys.argv[2]))
    except BadInput as error:
        channel.send(error)
    else:
        channel.send(None)
        serve_forks(channel, partial(serve_copies, engine))


if __name__ == "__main__":
    main()
