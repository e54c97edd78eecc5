"""The tools of a web server that was started for one attempt: MCP's streamable HTTP, or an OpenAPI document's."""

import asyncio
import base64
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any, Protocol, TypeVar

import httpx2
from mcp.client.streamable_http import streamable_http_client

from forkyard.core.errors import AttemptError, ToolError
from forkyard.core.messages import ToolSpec
from forkyard.core.text import shorten
from forkyard.sandbox.spawning import Process
from forkyard.wire.addresses import ALIAS
from forkyard.wire.connection import MAX_MESSAGE, ServerConnection
from forkyard.wire.mcp_client import McpConnection
from forkyard.wire.mcp_results import McpResult, read_result
from forkyard.wire.openapi.operations import OpenApiDocument
from forkyard.wire.openapi.requests import build_request

ClientType = TypeVar("ClientType")
_MOST_REDIRECTS = 10


class WebProcess(Protocol):
    address: str
    process: Process

    def last_output(self) -> str: ...
    async def settle(self) -> None: ...
    async def aclose(self) -> None: ...


class _HttpConnection(ServerConnection[ClientType]):
    def __init__(self, server: WebProcess, headers: Mapping[str, str], start_timeout: float) -> None:
        super().__init__(start_timeout, {})
        self._server = server
        self._final_output: str | None = None
        self._http = httpx2.AsyncClient(
            base_url=server.address,
            headers={name: value.encode() for name, value in headers.items()},  # type: ignore[arg-type]
            timeout=None,
            limits=httpx2.Limits(max_keepalive_connections=0),  # the server may close an idle one as it is reused
            trust_env=False,  # no proxy
            verify=False,  # there is no TLS, and loading certificates takes longer than a call
        )
        self._death = asyncio.create_task(self._notice_death())

    async def close(self) -> None:
        """The server ends too: one that hangs may hold a lock on the rows that are yet to be graded."""
        self._final_output = self._last_output()
        self._death.cancel()
        await super().close()
        await self._server.aclose()
        await self._http.aclose()

    async def call(self, name: str, arguments: dict[str, Any], timeout: float) -> McpResult:
        answer = await super().call(name, arguments, timeout)
        text, *parts = (text.replace(self._server.address, ALIAS) for text in (answer.text, *answer.parts))
        return answer._replace(text=text, parts=parts)

    async def _settle(self) -> None:
        await self._server.settle()

    def _last_output(self) -> str:
        return self._server.last_output() if self._final_output is None else self._final_output

    async def _notice_death(self) -> None:
        self._fail(f"died (exit status {await self._server.process.wait()})")


class HttpMcpConnection(_HttpConnection[Any], McpConnection):
    def __init__(self, server: WebProcess, headers: Mapping[str, str], start_timeout: float, path: str) -> None:
        super().__init__(server, headers, start_timeout)
        self._path = path
        self._status = 200  # of the last answer
        self._http.event_hooks = {"response": [self._note_status]}

    def _transport(self) -> Any:
        return streamable_http_client(
            self._server.address + self._path,
            http_client=self._http,
            terminate_on_close=False,
            max_sse_event_size=MAX_MESSAGE,
            keep_open_on_network_error=True,
        )

    async def _note_status(self, response: httpx2.Response) -> None:
        """The SDK reports every refusal as an internal error, without its text."""
        if response.request.method == "POST":
            self._status = response.status_code
            if response.is_error:
                await response.aread()
                self._refusal = response

    async def open(self) -> None:
        try:
            await super().open()
        except AttemptError as error:
            if self._status < 400:
                raise
            raise AttemptError(f"`mcp: {self._path}` answers {_refused(self._refusal)}, so {error}") from None

    async def _send(self, name: str, arguments: dict[str, Any]) -> McpResult:
        answer = await super()._send(name, arguments)
        if self._status >= 400 and b'"jsonrpc"' not in self._refusal.content:
            return _result(self._refusal, self._refusal.content)
        return answer


class OpenApiConnection(_HttpConnection[httpx2.AsyncClient]):
    def __init__(
        self, server: WebProcess, headers: Mapping[str, str], start_timeout: float, api: OpenApiDocument
    ) -> None:
        super().__init__(server, headers, start_timeout)
        self._api = api

    @asynccontextmanager
    async def _connect(self) -> AsyncIterator[httpx2.AsyncClient]:
        await self._http.options("/")  # some servers listen before they have loaded the application
        await self._settle()
        yield self._http

    async def tools(self) -> list[ToolSpec]:
        api = self._api
        if api.file:
            return api.read_file()
        request = self._http.build_request("GET", api.path, headers={"Accept": "application/json, */*;q=0.5"})
        response, body = await self._watch(lambda: self._fetch(request), self._start_timeout, f"sending {api.path}")
        if not response.is_success:
            raise AttemptError(
                f"`openapi: {api.place}` is no file in the world, and the server answers {_refused(response, body)}. "
                f"The end of its log:\n{self._redacted(self._last_output()) or '(nothing)'}"
            )
        return api.read(body.decode("utf-8-sig", errors="replace"))

    async def _send(self, name: str, arguments: dict[str, Any]) -> McpResult:
        try:
            request = build_request(self._http, self._api.operations[name], arguments)
            return _result(*await self._fetch(request))
        except ToolError as error:
            return McpResult(f"Error: {error}", [f"Error: {error}"], is_error=True)
        except (httpx2.NetworkError, httpx2.RemoteProtocolError, httpx2.DecodingError) as error:
            await asyncio.wait([self._death], timeout=1)
            if self._death.done() or isinstance(error, httpx2.ConnectError):
                raise
            text = "Error: The server broke off its answer."
            return McpResult(text, [text], is_error=True, crash=f"{type(error).__name__}: {error}")

    async def _fetch(self, request: httpx2.Request) -> tuple[httpx2.Response, bytes]:
        """Redirects are followed only on the server itself."""
        for _ in range(_MOST_REDIRECTS):
            response = await self._http.send(request, stream=True)
            body = bytearray()
            try:
                async for chunk in response.aiter_bytes():
                    body += chunk
                    if len(body) > MAX_MESSAGE:
                        break
            finally:
                await response.aclose()
            following = response.next_request
            if not following or (following.url.scheme, following.url.netloc) != ("http", request.url.netloc):
                break
            if "cookie" in self._http.headers:  # httpx drops it
                following.headers["cookie"] = self._http.headers["cookie"]
            request = following
        return response, bytes(body)


def _status(response: httpx2.Response) -> str:
    return f"{response.status_code} {httpx2.codes.get_reason_phrase(response.status_code)}".strip()


def _refused(response: httpx2.Response, body: bytes | None = None) -> str:
    text = (response.content if body is None else body).decode(errors="replace")
    advice = "; check `headers`" if response.status_code in (401, 403) else ""
    return f"{_status(response)} ({_first_words(text) or 'no text'}{advice})"


def _first_words(text: str) -> str:
    """No word is cut, as half of a secret could not be found and hidden."""
    return " ".join(word for word in text.split()[:40] if len(word) < 2000)


def _result(response: httpx2.Response, body: bytes) -> McpResult:
    """The body alone if all went well, and otherwise after the status."""
    kind = response.headers.get("content-type", "text/plain").partition(";")[0].strip().lower()
    images: tuple[str, ...] = ()
    if kind.startswith("text/") or any(word in kind for word in ("json", "+xml", "/xml", "yaml", "urlencoded")):
        text = body.decode(response.encoding or "utf-8", errors="replace")
    else:
        item = {"type": "response", "mimeType": shorten(kind), "data": base64.b64encode(body).decode()}
        text, _, _, images, _ = read_result({"content": [item] if body else []})
    if response.is_error:
        text = f"Error: HTTP {_status(response)}{': ' if text else ''}{text}"
    elif not (response.is_success and text):
        place = response.headers.get("location")
        text = "\n".join(filter(None, [f"HTTP {_status(response)}", place and f"Location: {place}", text]))
    crash = _first_words(text.removeprefix("Error: ")) if response.is_server_error else None
    return McpResult(text, [text], response.is_error, images, crash)
