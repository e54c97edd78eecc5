"""The supervisor's wire format: a kind, a length and a payload."""

import json
import os
import struct
from typing import Any

HEAD = struct.Struct("!cI")
MESSAGE, DATA, ERRORS = b"M", b"D", b"E"  # JSON; input, output or a file's content; standard error
CHUNK = 1 << 16
MAX_FRAME = 128 << 20
Frame = tuple[bytes, bytes]
Message = dict[str, Any]


def message(**fields: Any) -> Frame:
    return MESSAGE, json.dumps(fields).encode()


def pack(kind: bytes, payload: bytes) -> bytes:
    return HEAD.pack(kind, len(payload)) + payload


class FramePipe:
    """The supervisor's end. It never reads ahead, so `select` on `inward` tells whether a frame is on its way."""

    def __init__(self, inward: int, outward: int) -> None:
        self.inward, self.outward = inward, outward

    def receive(self, limit: int = MAX_FRAME) -> Frame:
        kind, size = HEAD.unpack(self._read(HEAD.size))
        if size > limit:
            raise ConnectionError("the frame is too large")
        return kind, self._read(size)

    def send(self, kind: bytes, payload: bytes) -> None:
        left = memoryview(pack(kind, payload))
        while left:
            left = left[os.write(self.outward, left) :]

    def tell(self, **fields: Any) -> None:
        self.send(*message(**fields))

    def close(self) -> None:
        for descriptor in {self.inward, self.outward}:
            os.close(descriptor)

    def _read(self, size: int) -> bytes:
        parts = []
        while size:
            part = os.read(self.inward, min(size, 1 << 20))
            if not part:
                raise ConnectionError("the connection has closed")
            parts.append(part)
            size -= len(part)
        return b"".join(parts)
