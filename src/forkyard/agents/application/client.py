"""Handing a running application the user's messages, over its HTTP route."""

import json
import secrets
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import quote

import aiohttp

from forkyard.agents.application.definition import ApplicationDefinition, filled, with_variables
from forkyard.agents.application.streams import StreamEvent, events, text_in
from forkyard.core.errors import PermanentError
from forkyard.core.text import encodable, shorten
from forkyard.processes.confinement import RunningProgram

_USUAL_FIELDS = ("reply", "response", "answer", "message", "text", "content", "output")


class RouteAnswer(NamedTuple):
    status: int
    text: str


class ApplicationClient:
    """One conversation. It keeps cookies, as a browser would."""

    def __init__(
        self, definition: ApplicationDefinition, program: RunningProgram, port: int, variables: Mapping[str, str]
    ) -> None:
        self._definition, self._port = definition, port
        self._conversation = secrets.token_hex(8)
        self._messages: list[dict[str, str]] = []
        headers = with_variables(definition.headers, {**variables, "CONVERSATION": self._conversation}, "headers")
        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(socket_factory=program.new_socket, force_close=True),
            cookie_jar=_StillCookies(unsafe=True),
            headers=headers,
            timeout=aiohttp.ClientTimeout(),
        )

    async def send(self, message: str) -> RouteAnswer:
        self._messages.append({"role": "user", "content": message})
        places = {"MESSAGE": message, "MESSAGES": self._messages, "CONVERSATION": self._conversation}
        route = filled(self._definition.route, {name: quote(str(value), safe="") for name, value in places.items()})
        body = filled(self._definition.request, places)
        async with self.session.post(f"http://127.0.0.1:{self._port}{route}", json=body) as response:
            text = (await response.read()).decode(errors="replace")
        if response.status >= 300 or response.content_type.startswith("text/plain"):
            return RouteAnswer(response.status, text)
        if response.content_type in ("text/event-stream", "application/x-ndjson"):
            return self._streamed(list(events(text, "json" in response.content_type)))
        return RouteAnswer(response.status, self._reply_in(text) if "json" in response.content_type else text)

    def _streamed(self, stream: list[StreamEvent]) -> RouteAnswer:
        """A stream that reports an error counts as status 500."""
        error = next((event for event in stream if event.is_error), None)
        if error:
            return RouteAnswer(500, json.dumps(error.data))
        pieces = []
        for event in stream:
            with suppress(ValueError, LookupError, TypeError):
                pieces.append(text_in(self._at_reply(event.data)))
        if stream and not any(pieces):
            shown = shorten(json.dumps([event.data for event in stream]))
            raise PermanentError(f"`reply` must name the field that has the reply's text in these events: {shown}")
        return RouteAnswer(200, encodable("".join(pieces)))

    def _at_reply(self, value: Any) -> Any:
        for name in self._definition.reply.split(".") if self._definition.reply else ():
            value = value[int(name) if isinstance(value, list) else name]
        return value

    def note_reply(self, text: str) -> None:
        self._messages.append({"role": "assistant", "content": text})

    def _reply_in(self, body: str) -> str:
        with suppress(ValueError, LookupError, TypeError):
            value = self._at_reply(json.loads(body))
            if isinstance(value, dict) and not self._definition.reply:
                (name,) = [name for name in _USUAL_FIELDS if name in value]
                value = value[name]
            if isinstance(value, str | None):
                return encodable(value or "")
        if self._definition.function:
            raise PermanentError(f"{self._definition.function} must return the reply as text, but gave {shorten(body)}")
        raise PermanentError(f"`reply` must name the field that has the reply's text in this response: {shorten(body)}")


class _StillCookies(aiohttp.CookieJar):
    """The application's clock is the world's, so by ours its cookies have expired."""

    def _do_expiration(self) -> None:
        pass
