"""What every request passes first: the key, the size of its body, and for a keyless service, where it comes from."""

import hashlib
import hmac
import re
import uuid
from collections.abc import Sequence
from urllib.parse import unquote

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from forkyard.wire.addresses import is_loopback
from forkyard.wire.schemas import MAX_BODY

_OPEN = re.compile(r"/|/health|/episodes/[^/]+/mcp")  # the last has tokens of its own
_TOO_LARGE = HTTPException(413, f"the body is larger than {MAX_BODY >> 20} MiB")


class AuthMiddleware:
    def __init__(self, app: ASGIApp, keys: Sequence[str]) -> None:
        self.app = app
        self.keys = [key.encode() for key in keys]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        size = 0

        async def counting() -> Message:
            nonlocal size
            message = await receive()
            size = size + len(message.get("body", b""))
            if size > MAX_BODY:
                raise HTTPException(413, _TOO_LARGE.detail)
            return message

        async def marking(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)["X-Request-ID"] = uuid.uuid4().hex
            await send(message)

        refusal = self._refusal(scope)
        if refusal is None:
            return await self.app(scope, counting, marking)
        if scope["type"] == "websocket":
            return await send({"type": "websocket.close", "code": 4401})
        return await JSONResponse({"detail": refusal.detail}, refusal.status_code)(scope, receive, marking)

    def _refusal(self, scope: Scope) -> HTTPException | None:
        headers = Headers(scope=scope)
        scope["owner"] = ""
        if not self.keys:
            # A web page can make a browser call loopback, by its address or by a name that it controls.
            host = re.sub(r":\d+$", "", headers.get("host", "localhost")).strip("[]")
            origin = headers.get("origin", "://" + headers.get("host", "")).partition("://")[2]
            if not is_loopback(host) or origin != headers.get("host", ""):
                return HTTPException(403, "without a key, this service answers only programs that call it on loopback")
        elif not _OPEN.fullmatch(scope["path"]):
            given = _offered(scope, headers)
            if not given:
                return HTTPException(401, "the X-API-Key header is missing")
            known = [key for key in self.keys for one in given if hmac.compare_digest(key, one.encode())]
            if not known:
                return HTTPException(403, "the key is not known")
            scope["owner"] = hashlib.sha256(b"owner " + known[0]).hexdigest()[:24]
        length = headers.get("content-length", "")
        return _TOO_LARGE if length.isdecimal() and int(length) > MAX_BODY else None


def _offered(scope: Scope, headers: Headers) -> list[str]:
    given = headers.getlist("x-api-key")
    if scope["type"] == "websocket":  # Orchard's SDK puts the key in the query, without escaping it
        query = scope["query_string"].decode("latin-1").partition("api_key=")[2]
        given += [query, unquote(query.partition("&")[0])]
        given += [name.removeprefix("api_key.") for name in scope.get("subprotocols", ())]
    return [key for key in given if key]
