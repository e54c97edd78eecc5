"""A port on the sandbox's loopback whose connections travel over the link, each under a number."""

import select
import socket
from contextlib import suppress
from itertools import count

from .frames import CHUNK, DATA, ERRORS, FramePipe, Message

_MOST = 256  # connections at once


def listen(link: FramePipe, request: Message) -> Message:
    """A DATA frame has the number and the bytes; a connection's first opens it, and ERRORS ends one direction."""
    listener = socket.socket()
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.bind((b"127.0.0.1", request["port"]))  # text would load a codec
    listener.listen(_MOST)
    link.tell(port=listener.getsockname()[1])
    numbers = count()
    peers = dict[bytes, _Peer]()
    while True:
        readers: list[socket.socket | int] = [peer.socket for peer in peers.values() if peer.reading]
        if len(peers) < _MOST:
            readers.append(listener)
        if sum(len(peer.pending) for peer in peers.values()) < 1 << 24:
            readers.append(link.inward)
        writers = [peer.socket for peer in peers.values() if peer.pending or peer.closing]
        ready, room, _ = select.select(readers, writers, [])
        if listener in ready:
            number = next(numbers).to_bytes(4)
            peers[number] = _Peer(listener.accept()[0])
            link.send(DATA, number)
        if link.inward in ready:
            kind, payload = link.receive()
            peer = peers.get(payload[:4])
            if peer:
                peer.pending += payload[4:]
                peer.closing = kind == ERRORS
        for number, peer in list(peers.items()):
            if peer.socket in ready:
                data = peer.read()
                link.send(DATA if data else ERRORS, number + data)
            if peer.socket in room:
                peer.write()
            if peer.closed and not peer.reading:
                peers.pop(number).socket.close()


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
