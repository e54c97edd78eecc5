"""What FastMCP leaves until a tool's first call, done once in the template and not again in every fork."""

from contextlib import suppress
from importlib import import_module
from typing import Any


async def prepare_tools(server: Any) -> None:
    """It only fills FastMCP's caches, and runs no tool or middleware. What fails here is left for the call to do."""
    with suppress(Exception):  # these names are private, and the SDK's own FastMCP has none of them
        tools = await server.local_provider.list_tools()
        import_module("fastmcp.server.tasks.routing")
        without_injected = import_module("fastmcp.server.dependencies").without_injected_parameters
        functions = import_module("fastmcp.tools.function_tool")
        for tool in tools:
            if isinstance(tool, functions.FunctionTool):
                function = without_injected(tool.fn, run_in_thread=tool.run_in_thread)
                functions.get_cached_typeadapter(functions._wrap_body_errors(function))
