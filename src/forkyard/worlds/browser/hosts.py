"""The allow-list. Chromium reaches the listed hosts directly, and all others through a proxy that refuses.

So it holds for redirects, frames, workers and web sockets too, which a check of each request in Playwright would miss.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

REFUSAL = "That host is not on this task's allow-list."
_HOST = re.compile(r"\*|(\*\.)?[a-z0-9]([a-z0-9.-]*[a-z0-9])?(:\d{1,5})?")


def check_hosts(hosts: Sequence[str]) -> tuple[str, ...]:
    bad = [host for host in hosts if not _HOST.fullmatch(host.lower())]
    if bad:
        raise ValueError(f"{bad[0]!r} is not a host, such as example.com, *.example.com or localhost:8000")
    return tuple(host.lower() for host in hosts)


def hosts_of(url: str) -> tuple[str, ...]:
    """A site's own: its name with its subdomains. A port, which is always given for an IP address, narrows that."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.username:
        raise ValueError("the address must start with http:// or https://, and hold no password")
    name = parts.hostname.encode("idna").decode()
    if parts.port or name == "localhost" or name.replace(".", "").isdecimal():
        return check_hosts([f"{name}:{parts.port or (443 if parts.scheme == 'https' else 80)}"])
    name = name.removeprefix("www.") if name.count(".") > 1 else name
    return check_hosts([name, f"*.{name}"])


def allows(hosts: Sequence[str], url: str) -> bool:
    parts = urlsplit(url)
    name = parts.hostname or ""
    port = parts.port or (443 if parts.scheme == "https" else 80)
    return any(fnmatchcase(f"{name}:{port}" if ":" in host else name, host) for host in hosts)


def bypass(hosts: Sequence[str]) -> str:
    """Chromium's list. Unless told, it would reach loopback and link-local addresses directly."""
    return ",".join(["<-loopback>", *hosts])


@asynccontextmanager
async def refusing_proxy() -> AsyncIterator[str]:
    async def refuse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with suppress(OSError, EOFError, asyncio.LimitOverrunError, asyncio.CancelledError):
                await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), 5)
                head = f"HTTP/1.1 403 Forbidden\r\nContent-Type: text/plain\r\nContent-Length: {len(REFUSAL)}\r\n"
                writer.write(f"{head}Connection: close\r\n\r\n{REFUSAL}".encode())
        finally:
            writer.close()

    server = await asyncio.start_server(refuse, "127.0.0.1", 0)
    try:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        server.close()
