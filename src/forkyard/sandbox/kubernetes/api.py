"""One namespace of the cluster's API, as plain JSON."""

import asyncio
import json
import os
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
from kubernetes_asyncio import client, config

from forkyard.core.errors import BadInput, SandboxError

Json = dict[str, Any]
_GROUPS = {"networkpolicies": "apis/networking.k8s.io"}
_PAUSES = (0.2, 1, 3)
_WATCH_SECONDS = 300


class Refused(SandboxError):
    def __init__(self, status: int, cause: str) -> None:
        super().__init__(f"the cluster answered {status}: {cause}")
        self.status = status


@asynccontextmanager
async def open_api(namespace: str) -> AsyncIterator["Api"]:
    configuration = client.Configuration()
    await _sign_in(configuration)
    async with client.ApiClient(configuration) as session:
        yield Api(session, configuration, namespace)


async def _sign_in(configuration: client.Configuration) -> None:
    try:
        if "KUBERNETES_SERVICE_HOST" in os.environ and "KUBECONFIG" not in os.environ:
            config.load_incluster_config(configuration)
        else:
            await config.load_kube_config(os.environ.get("KUBECONFIG"), None, configuration, persist_config=False)
    except (config.ConfigException, OSError) as error:
        raise BadInput(f"no cluster is set up ({error}); set KUBECONFIG, or run in a pod") from None


class Api:
    def __init__(self, session: Any, configuration: client.Configuration, namespace: str) -> None:
        self.session, self.configuration, self.namespace = session, configuration, namespace

    async def call(self, method: str, path: str, body: Json | None = None, **query: object) -> Json:
        """A passing failure is tried again, so a write may be refused for having been made already."""
        for pause in _PAUSES:
            try:
                return await self._call(method, path, body, query)
            except SandboxError as error:
                if isinstance(error, Refused) and error.status < 500 and error.status not in (401, 429):
                    raise
            await asyncio.sleep(pause)
        return await self._call(method, path, body, query)

    async def ensure(self, kind: str, wanted: Json) -> Json:
        """One that exists is left as it is, so with the chart this needs only the right to read."""
        path = f"{kind}/{wanted['metadata']['name']}"
        try:
            return await self.call("GET", path)
        except Refused as error:
            if error.status != 404:
                raise
        return await self.create(kind, wanted)

    async def create(self, kind: str, wanted: Json) -> Json:
        try:
            return await self.call("POST", kind, wanted)
        except Refused as error:
            if error.status != 409:
                raise
        return await self.call("GET", f"{kind}/{wanted['metadata']['name']}")

    async def watch(self, kind: str, **query: object) -> AsyncGenerator[Json, None]:
        """Events, for some minutes."""
        query |= {"watch": "true", "timeoutSeconds": _WATCH_SECONDS}
        async with self._request("GET", kind, None, query, _WATCH_SECONDS + 30) as response:
            async for line in response.content:
                yield json.loads(line)

    async def _call(self, method: str, path: str, body: Json | None, query: Json) -> Json:
        async with self._request(method, path, body, query, 30) as response:
            answer: Json = await response.json()
            return answer

    @asynccontextmanager
    async def _request(
        self, method: str, path: str, body: Json | None, query: Json, seconds: float
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        try:
            response = await self.session.call_api(
                f"/{_GROUPS.get(path.partition('/')[0], 'api')}/v1/namespaces/{self.namespace}/{path}",
                method,
                query_params=list(query.items()),
                header_params={"Content-Type": content_type},
                body=body,
                auth_settings=["BearerToken"],
                _preload_content=False,
                _request_timeout=seconds,
            )
            async with response:
                if response.status == 401:  # a token from a cloud's login program lasts minutes
                    await _sign_in(self.configuration)
                if not response.ok:
                    is_json = response.content_type == "application/json"
                    raise Refused(response.status, (await response.json())["message"] if is_json else response.reason)
                yield response
        except (aiohttp.ClientError, TimeoutError) as error:
            raise SandboxError(f"the cluster cannot be reached: {str(error) or 'it does not answer'}") from None
