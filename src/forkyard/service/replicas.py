"""An episode lives in the replica that opened it. Its id names that one, so that any other can pass a request on."""

import base64
import hmac
import re
from collections.abc import Sequence

import httpx2
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

_PATH = re.compile(r"/episodes/[0-9a-f]+(\.([\w-]+)\.[0-9a-f]+)(/[a-z]+)?", re.ASCII)
_PASSED = "x-forkyard-passed-on"


def suffix(address: str | None, keys: Sequence[str]) -> str:
    """For an id. It is signed, so that no caller can send the service to an address of their choosing."""
    return _signed(base64.urlsafe_b64encode(address.encode()).decode().rstrip("="), keys) if address else ""


def _signed(name: str, keys: Sequence[str]) -> str:
    return f".{name}.{hmac.new(','.join(sorted(keys)).encode(), name.encode(), 'sha256').hexdigest()[:20]}"


class Forwarding:
    def __init__(self, app: ASGIApp, address: str, keys: Sequence[str]) -> None:
        self.app = app
        self.own = suffix(address, keys)
        self.keys = keys
        limits = httpx2.Limits(max_connections=None)
        self.http = httpx2.AsyncClient(timeout=httpx2.Timeout(None, connect=2), limits=limits, trust_env=False)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        found = _PATH.fullmatch(scope["path"]) if scope["type"] == "http" else None
        if not found or found[1] == self.own or not hmac.compare_digest(found[1], _signed(found[2], self.keys)):
            return await self.app(scope, receive, send)
        address = base64.urlsafe_b64decode(found[2] + "==").decode().rstrip("/")
        return await (await self._pass_on(Request(scope, receive), address + scope["path"]))(scope, receive, send)

    async def _pass_on(self, request: Request, url: str) -> Response:
        gone = JSONResponse({"detail": "the replica that held this episode has ended"}, 404)
        if _PASSED in request.headers:
            return gone
        headers = {name: value for name, value in request.headers.items() if name != "transfer-encoding"}
        try:
            content = await request.body()
            reply = await self.http.request(request.method, url, content=content, headers=headers | {_PASSED: "1"})
        except HTTPException as refusal:
            return JSONResponse({"detail": refusal.detail}, refusal.status_code)
        except httpx2.TransportError:
            return gone
        return Response(reply.content, reply.status_code, media_type=reply.headers.get("content-type"))
