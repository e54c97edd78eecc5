"""The other half of copies.py: answers calls on an object, and copies its own process when told to."""

import gc
import os
import pickle
import random
import socket
import traceback
from contextlib import suppress

from forkyard.core.errors import BadInput
from forkyard.processes.channel import LENGTH, Channel


def serve_copies(target: object, channel: Channel) -> None:
    """A header that comes with a socket is an order to fork, and the copy answers on that socket."""
    copies: list[int] = []
    while True:
        header, descriptors, _, _ = socket.recv_fds(channel.socket, LENGTH.size, 1)
        if not header:
            break
        if not descriptors:
            request = channel.socket.recv(LENGTH.unpack(header)[0], socket.MSG_WAITALL)
            _answer(target, channel, *pickle.loads(request))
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
            channel = Channel(descriptors[0])
            copies = []
    for copy in copies:  # in a container, there may be nobody to reap an orphan
        os.waitpid(copy, 0)


def _answer(target: object, channel: Channel, method: str, arguments: tuple[object, ...]) -> None:
    answer = None
    fault = None
    try:
        answer = os.getpid() if method == "pid" else getattr(target, method)(*arguments)
    except BadInput as error:
        answer = error
    except Exception:
        traceback.print_exc()
        fault = "raised an exception"
    with suppress(ConnectionError):
        channel.send(answer, fault)
