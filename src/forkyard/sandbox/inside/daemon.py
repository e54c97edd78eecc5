"""A container's first process, and the ways into the container: a port that takes a token, or standard streams.

    hold SETTINGS      only reap, while supervisors are started from outside with `stdio`
    listen SETTINGS    also fork a supervisor for each connection, and exit when the lease runs out
    stdio SETTINGS     serve one request

A connection starts with a message that has the `token`. With a `lease` too, it only extends the lease.
"""

import json
import os
import select
import signal
import socket
import struct
import sys
import time
from _blake2 import blake2b  # hashlib would bring OpenSSL into the kit
from contextlib import suppress
from typing import NoReturn

from . import linux
from .changes import FILE_CLOCK
from .frames import FramePipe, Message
from .supervisor import Setting, serve

_DEFAULTS = {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/root", "LANG": "C.UTF-8"}
_NOT_THE_IMAGES = ("FORKYARD_", "KUBERNETES_SERVICE_", "KUBERNETES_PORT")
_DEADLINE = struct.Struct("d")
_HELLO_SECONDS = 10


def main(mode: str, settings: Message) -> NoReturn:
    if not (_is_beside_daemon() if mode == "stdio" else os.getpid() == 1):
        sys.exit("this runs only in a container of its own, since a supervisor may kill every process that it sees")
    born = time.clock_gettime_ns(FILE_CLOCK)
    setting = Setting(_environment(), os.getcwd(), settings["file_size"], born=born, port=settings.get("port"))
    linux.hide()
    if mode == "stdio":
        serve(_take_streams(), setting)
    linux.rename("forkyard-init")
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a first process gets no signal that it does not handle
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for folder, permissions in (("/tmp", 0o1777), ("/root", 0o700)):
        with suppress(OSError):
            os.mkdir(folder)
            os.chmod(folder, permissions)
    if mode == "listen":
        _listen(settings, setting)
    while True:
        signal.pause()


def _is_beside_daemon() -> bool:
    with suppress(OSError), open("/proc/1/cmdline", "rb") as file:
        return os.readlink("/proc/self") == str(os.getpid()) and b"\0inside.daemon\0hold\0" in file.read()
    return False


def _environment() -> dict[str, str]:
    """As it was given: Python adds to its own."""
    with open("/proc/self/environ", "rb") as file:
        pairs = [os.fsdecode(pair).partition("=") for pair in file.read().split(b"\0")]
    return _DEFAULTS | {name: value for name, _, value in pairs if name and not name.startswith(_NOT_THE_IMAGES)}


def _take_streams() -> FramePipe:
    link = FramePipe(os.dup(0), os.dup(1))
    nothing = os.open("/dev/null", os.O_RDWR)
    for number in range(3):
        os.dup2(nothing, number)
    return link


def _listen(settings: Message, setting: Setting) -> NoReturn:
    listener = _listener(settings["host"], settings["port"])
    renewals, renew = os.pipe()
    deadline = time.monotonic() + settings["lease"]
    while (left := deadline - time.monotonic()) > 0:
        ready = select.select([listener.fileno(), renewals], [], [], min(left, 3600))[0]
        if renewals in ready:
            deadline = max(deadline, *_DEADLINE.unpack(os.read(renewals, _DEADLINE.size)))
        if listener.fileno() in ready:
            with suppress(OSError), listener.accept()[0] as connection:
                if not os.fork():
                    try:
                        listener.close()
                        os.close(renewals)
                        descriptor = connection.detach()
                        _admit(FramePipe(descriptor, descriptor), settings, renew, setting)
                    finally:
                        os._exit(0)
    os._exit(0)


def _listener(host: str, port: int) -> socket.socket:
    """Connections inherit its options, so a client that vanishes is noticed."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.bind((host.encode(), port))  # text would load a codec
    listener.listen(1024)
    listener.setblocking(False)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in ((socket.TCP_NODELAY, 1), (socket.TCP_KEEPIDLE, 30), (socket.TCP_KEEPINTVL, 5)):
        listener.setsockopt(socket.IPPROTO_TCP, option, value)
    return listener


def _admit(link: FramePipe, settings: Message, renew: int, setting: Setting) -> None:
    signal.alarm(_HELLO_SECONDS)
    hello = json.loads(link.receive(limit=256)[1])
    signal.alarm(0)
    if blake2b(hello["token"].encode()).hexdigest() != settings["token_hash"]:
        return
    if "lease" in hello:
        os.write(renew, _DEADLINE.pack(time.monotonic() + hello["lease"]))
        link.tell()
        return
    os.close(renew)
    os.setsid()
    serve(link, setting, again=True)


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]))
