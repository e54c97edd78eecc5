"""A stream's head and tail, in bounded memory."""


class Capped:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.kept = bytearray()
        self.dropped = 0

    def add(self, data: bytes) -> None:
        self.kept += data
        if len(self.kept) > 2 * self.limit:
            self._trim()

    def text(self) -> str:
        self._trim()
        half = self.limit // 2
        note = f"\n[... {self.dropped} bytes dropped ...]\n".encode()
        return (self.kept[:half] + note + self.kept[half:] if self.dropped else self.kept).decode(errors="replace")

    def _trim(self) -> None:
        excess = len(self.kept) - self.limit
        if excess > 0:
            del self.kept[self.limit // 2 : self.limit // 2 + excess]
            self.dropped += excess
