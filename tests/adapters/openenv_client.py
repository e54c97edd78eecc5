"""Run in OpenEnv's environment: play the scripts on standard input with its own clients, and print the rewards."""

import json
import sys

from openenv import GenericEnvClient
from openenv.core import Action
from openenv.core.mcp_client import MCPToolClient


class ReplyAction(Action):
    type: str = "reply"
    content: str


address, headers = sys.argv[1], {"X-API-Key": "key"}
rewards = {"generic": [], "mcp": []}
with (
    GenericEnvClient(base_url=address, headers=headers).sync() as generic,
    MCPToolClient(base_url=address, headers=headers).sync() as mcp,
):
    for play in json.load(sys.stdin):
        generic.reset(task=play["task"], split=play["split"])
        results = [generic.step({"type": "reply", **reply}) for reply in play["replies"]]
        assert results[-1].done and generic.state()["step_count"] == len(results)
        rewards["generic"].append(results[-1].reward)

        assert mcp.reset(task=play["task"], split=play["split"]).observation.messages and mcp.list_tools()
        for reply in play["replies"]:
            for call in reply.get("tool_calls", ()):
                assert mcp.call_tool(call["function"]["name"], **json.loads(call["function"]["arguments"]))
            if "tool_calls" not in reply:
                result = mcp.step(ReplyAction(content=reply["content"]))
        rewards["mcp"].append(result.reward)
print(json.dumps(rewards))
