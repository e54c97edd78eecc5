"""Connections that travel over the link, each under a number: those made to a socket here, or those to make to one.

A DATA frame has the number and the bytes. A connection's first opens it, and ERRORS ends one direction. Before a
connection to a Unix socket, a message names the user who made it.
"""

import json
import os
import select
import socket
import stat
import struct
from contextlib import suppress
from itertools import count

from .frames import CHUNK, DATA, ERRORS, MESSAGE, FramePipe, Message

_MOST = 256  # connections at once


def listen(link: FramePipe, request: Message) -> Message:
    """On a `port` of the `host`, by default loopback, or at a `path`."""
    listener, address = _socket(request)
    if isinstance(address, tuple):
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    elif not address.startswith(b"\0"):
        os.umask(0)
        os.makedirs(os.path.dirname(address), exist_ok=True)
        if os.path.lexists(address) and stat.S_ISSOCK(os.lstat(address).st_mode):
            os.unlink(address)
    if listener.family == socket.AF_INET6:
        listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
    listener.bind(address)
    listener.listen(_MOST)
    link.tell(port=listener.getsockname()[1] if isinstance(address, tuple) else None)
    return _Connections(link, request, listener).carry()


def dial(link: FramePipe, request: Message) -> Message:
    return _Connections(link, request, None).carry()


def _socket(request: Message) -> tuple[socket.socket, bytes | tuple[bytes, int]]:
    if request.get("path"):
        return socket.socket(socket.AF_UNIX), os.fsencode(request["path"])
    host = request.get("host") or "127.0.0.1"
    address = host.encode(), request["port"]  # text would load a codec
    return socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET), address


class _Connections:
    def __init__(self, link: FramePipe, request: Message, listener: socket.socket | None) -> None:
        self.link, self.request, self.listener = link, request, listener
        self.numbers = count()
        self.peers: dict[bytes, _Peer] = {}
        self.uid = 0

    def carry(self) -> Message:
        """Until the link closes."""
        link, peers = self.link, self.peers
        while True:
            readers: list[socket.socket | int] = [peer.socket for peer in peers.values() if peer.reading]
            if self.listener and len(peers) < _MOST:
                readers.append(self.listener)
            if sum(len(peer.pending) for peer in peers.values()) < 1 << 24:
                readers.append(link.inward)
            writers = [peer.socket for peer in peers.values() if peer.pending or peer.closing]
            ready, room, _ = select.select(readers, writers, [])
            if self.listener and self.listener in ready:
                self._accept(self.listener.accept()[0])
            if link.inward in ready:
                self._take(*link.receive())
            for number, peer in list(peers.items()):
                if peer.socket in ready:
                    data = peer.read()
                    link.send(DATA if data else ERRORS, number + data)
                if peer.socket in room:
                    peer.write()
                if peer.closed and not peer.reading:
                    peers.pop(number).socket.close()

    def _accept(self, connection: socket.socket) -> None:
        if connection.family == socket.AF_UNIX:
            _, uid, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
            self.link.tell(uid=uid)
        number = next(self.numbers).to_bytes(4)
        self.peers[number] = _Peer(connection)
        self.link.send(DATA, number)

    def _take(self, kind: bytes, payload: bytes) -> None:
        number, data = payload[:4], payload[4:]
        if kind == MESSAGE:
            self.uid = json.loads(payload)["uid"]
        elif number in self.peers:
            self.peers[number].pending += data
            self.peers[number].closing = kind == ERRORS
        elif kind == DATA and not data and not self.listener:
            self._connect(number)

    def _connect(self, number: bytes) -> None:
        """As the user at the other end, since a database may let only its own user in."""
        connection, address = _socket(self.request)
        try:
            os.seteuid(self.uid)
            connection.connect(address)
            self.peers[number] = _Peer(connection)
        except OSError:
            self.link.send(ERRORS, number)
        finally:
            os.seteuid(0)


class _Peer:
    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self.socket = connection
        self.pending = bytearray()
        self.reading = True
        self.closing = False
        self.closed = False

    def read(self) -> bytes:
        data = b""
        with suppress(OSError):
            data = self.socket.recv(CHUNK)
        self.reading = bool(data)
        return data

    def write(self) -> None:
        try:
            if self.pending:
                del self.pending[: self.socket.send(self.pending[: 1 << 20])]
            else:
                self.closing, self.closed = False, True
                self.socket.shutdown(socket.SHUT_WR)
        except OSError:
            self.pending.clear()
