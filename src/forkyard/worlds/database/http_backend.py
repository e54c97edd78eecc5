"""What all attempts share of a server that speaks HTTP: how to reach its tools, and the headers to send."""

import os
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from forkyard.core.errors import BadInput
from forkyard.core.messages import ToolSpec
from forkyard.core.records import digest
from forkyard.core.rows import RowChange
from forkyard.core.text import hide
from forkyard.processes.web import WebServer
from forkyard.wire.connection import ServerConnection
from forkyard.wire.http_connection import HttpMcpConnection, OpenApiConnection
from forkyard.wire.openapi.operations import OpenApiDocument, check_chosen
from forkyard.worlds.database.settings import HttpSettings

_VARIABLE = re.compile(r"\$\{(\w+)\}|\$([A-Z_][A-Z\d_]*)\b")
_SHORTEST_SECRET = 6  # shorter ones would match ordinary words and numbers


class HttpBackend:
    def __init__(self, folder: Path, settings: HttpSettings, start_timeout: float) -> None:
        self._settings, self._start_timeout = settings, start_timeout
        self.secrets: list[str] = []
        self._headers = {name: _VARIABLE.sub(self._value, text).strip() for name, text in settings.headers.items()}
        for name, text in self._headers.items():
            if not text.isprintable():
                raise BadInput(f"world.yaml: headers: {name} must be one line of text")
        self.secrets.sort(key=len, reverse=True)  # one may hold another
        place = settings.openapi or ""
        file = folder / place if place[:1] != "/" and (folder / place).is_file() else None
        self._api = OpenApiDocument(place, file, settings.operations, self._headers)

    def _value(self, found: re.Match[str]) -> str:
        name = found[1] or found[2]
        value = os.environ.get(name, "").strip()
        if not value:
            raise BadInput(f"world.yaml: headers: the variable {name} is not set")
        secrets = {value, value.split()[-1]}  # it may hold `Bearer` too
        self.secrets += [secret for secret in secrets if len(secret) >= _SHORTEST_SECRET]
        return value

    @property
    def digest(self) -> str:
        routes = [(one.method, one.path) for one in self._api.operations.values()]
        return digest([self._settings.mcp, self._settings.headers, routes])

    @asynccontextmanager
    async def connect(self, server: WebServer) -> AsyncIterator[ServerConnection[Any]]:
        connection: ServerConnection[Any]
        if self._settings.mcp:
            path = f"/{self._settings.mcp.lstrip('/')}"
            connection = HttpMcpConnection(server, self._headers, self._start_timeout, path)
        else:
            connection = OpenApiConnection(server, self._headers, self._start_timeout, self._api)
        try:
            await connection.open()
            yield connection
        finally:
            await connection.close()

    def chosen(self, tools: Sequence[ToolSpec]) -> list[ToolSpec]:
        """An OpenAPI document's were chosen as it was read."""
        names = self._settings.operations
        if self._settings.openapi or not names:
            return list(tools)
        check_chosen(names, [tool.name for tool in tools])
        return [tool for tool in tools if tool.name in names]

    def without_secrets(self, change: RowChange) -> RowChange:
        """A server may write a header to a row, and changed rows are stored."""
        if not self.secrets:
            return change
        return change.model_copy(update={"before": self._hidden(change.before), "after": self._hidden(change.after)})

    def _hidden(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._hidden(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self._hidden, value))
        return hide(value, self.secrets) if isinstance(value, str) else value
