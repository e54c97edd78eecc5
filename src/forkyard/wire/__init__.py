"""MCP in both directions, the recording proxy, and the service's schemas and client."""
