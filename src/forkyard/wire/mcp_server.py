"""An environment's tools over MCP's streamable HTTP."""

from collections.abc import Callable
from typing import Any

from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

from forkyard.core.errors import ForkyardError
from forkyard.core.messages import ToolCall
from forkyard.core.protocols import Env
from forkyard.core.text import encodable
from forkyard.core.version import __version__


def serve_tools(env_of: Callable[[Any], Env], max_body: int) -> StreamableHTTPSessionManager:
    """It keeps no session: `env_of` finds the environment from each HTTP request."""

    async def list_tools(context: Any, _: Any) -> types.ListToolsResult:
        specs = env_of(context.request).briefing.tools
        return types.ListToolsResult(
            tools=[types.Tool(name=s.name, description=s.description, input_schema=s.parameters) for s in specs]
        )

    async def call_tool(context: Any, call: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            seen = await env_of(context.request).step(ToolCall(name=call.name, arguments=call.arguments or {}))
            text = seen.text
            failed = seen.rejected
            images = seen.images
        except ForkyardError:  # its cause may speak of the solution
            text = "The episode cannot go on."
            failed = True
            images = ()
        parts = (image.removeprefix("data:").partition(";base64,") for image in images)
        shown = [types.ImageContent(mime_type=kind, data=data) for kind, _, data in parts]
        return types.CallToolResult(content=[types.TextContent(text=encodable(text)), *shown], is_error=failed)

    server = Server("forkyard", version=__version__, on_list_tools=list_tools, on_call_tool=call_tool)
    return StreamableHTTPSessionManager(server, json_response=True, stateless=True, max_request_body_size=max_body)
