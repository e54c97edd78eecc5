"""Posting JSON to a compatible server. Through the SDK that takes a third of a run's time, and by aiohttp a tenth."""

import json
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx2
from openai import AsyncOpenAI

from forkyard.models.endpoint import REQUEST_TIMEOUT
from forkyard.models.hosted.recent import Recent


class ChatRoute:
    """It has the client's address and headers, and fails as the client's own transport would."""

    def __init__(self, client: AsyncOpenAI) -> None:
        url = client.base_url.join("chat/completions").copy_merge_params(client.default_query)  # type: ignore[arg-type]
        self.url = str(url.copy_with(userinfo=b""))
        self.headers = {name: value for name, value in client.default_headers.items() if isinstance(value, str)}
        login = aiohttp.encode_basic_auth(url.username, url.password) if url.userinfo else None
        self.headers["Authorization"] = login or f"Bearer {client.api_key}"
        self._tools_json = Recent[object, str](json.dumps)

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        address = urlsplit(self.url)
        trusted = httpx2.create_ssl_context() if address.scheme == "https" else True  # as the SDK's
        connector = aiohttp.TCPConnector(limit=0, ssl=trusted)
        timeout = aiohttp.ClientTimeout(total=REQUEST_TIMEOUT, connect=30)
        proxy = None if proxy_bypass(address.netloc) else getproxies().get(address.scheme)
        return aiohttp.ClientSession(connector=connector, headers=self.headers, timeout=timeout, proxy=proxy)

    async def post(self, body: dict[str, Any]) -> bytes:
        try:
            async with self._session.post(self.url, data=self._encoded(body)) as response:
                content = await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            slow = isinstance(error, TimeoutError) and not isinstance(error, aiohttp.ConnectionTimeoutError)
            raise (httpx2.ReadTimeout if slow else httpx2.ConnectError)(str(error) or "no answer in time") from None
        if response.status >= 300:
            headers = {name: value for name, value in response.headers.items() if name.lower() != "content-encoding"}
            request = httpx2.Request("POST", self.url)
            httpx2.Response(response.status, headers=headers, content=content, request=request).raise_for_status()
        return content

    def _encoded(self, body: dict[str, Any]) -> aiohttp.BytesPayload:
        """The tools can be most of a request, and are the same on every turn."""
        fields = [
            f"{json.dumps(name)}: {self._tools_json(value) if name == 'tools' else json.dumps(value)}"
            for name, value in body.items()
        ]
        return aiohttp.BytesPayload(f"{{{', '.join(fields)}}}".encode(), content_type="application/json")

    async def close(self) -> None:
        if "_session" in vars(self):
            await self._session.close()
