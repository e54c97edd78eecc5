"""A worker: builds an engine, and answers calls on copies of it. Any copy can be copied again, mid-game."""

import faulthandler
import gc
import json
import os
import pickle
import pkgutil
import random
import socket
import sys
import traceback
from contextlib import suppress
from functools import partial

from forkyard.core.errors import BadInput
from forkyard.processes.channel import LENGTH, Channel, serve_forks
from forkyard.worlds.games.engines.engine import GameEngine


def serve(engine: GameEngine, channel: Channel) -> None:
    """A header that comes with a socket is an order to fork, and the copy answers on that socket."""
    copies: list[int] = []
    while True:
        header, descriptors, _, _ = socket.recv_fds(channel.socket, LENGTH.size, 1)
        if not header:
            break
        if not descriptors:
            request = channel.socket.recv(LENGTH.unpack(header)[0], socket.MSG_WAITALL)
            _answer(engine, channel, *pickle.loads(request))
            continue
        gc.freeze()  # a collection would write to every page that the copies share
        state = random.getstate()  # a fork reseeds it
        pid = os.fork()
        if pid:
            os.close(descriptors[0])
            copies = [copy for copy in (*copies, pid) if not os.waitpid(copy, os.WNOHANG)[0]]
        else:
            random.setstate(state)
            channel.close()
            channel, copies = Channel(descriptors[0]), []
    for copy in copies:  # in a container, there may be nobody to reap an orphan
        os.waitpid(copy, 0)


def _answer(engine: GameEngine, channel: Channel, method: str, arguments: tuple[object, ...]) -> None:
    answer, fault = None, None
    try:
        answer = os.getpid() if method == "pid" else getattr(engine, method)(*arguments)
    except BadInput as error:
        answer = error
    except Exception:
        traceback.print_exc()
        fault = "raised an exception"
    with suppress(ConnectionError):
        channel.send(answer, fault)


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
        serve_forks(channel, partial(serve, engine))


if __name__ == "__main__":
    main()
