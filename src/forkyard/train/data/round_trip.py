"""Checking that the codec reads back what it writes for a model, before any reward depends on it."""

from forkyard.core.errors import CheckFailed
from forkyard.core.messages import Message, ToolCall, ToolSpec
from forkyard.models.codec import Codec, Sample, meaning, sequence

_PROPERTIES = {"name": {"type": "string"}, "count": {"type": "integer"}}
_TOOL = ToolSpec(name="look_up", parameters={"type": "object", "properties": _PROPERTIES, "required": ["name"]})
_CALL = ToolCall(name=_TOOL.name, arguments={"name": 'Zoë "Z" O\'Neil, 007', "count": 12})


def check_round_trip(codec: Codec) -> None:
    name = codec.tokenizer.name_or_path
    reasoning = "It takes a look-up." if codec.template.thinks else ""
    messages = [Message(role="system", content="Be brief."), Message(role="user", content="Who is there?")]
    for said in (
        Message(role="assistant", tool_calls=(_CALL,), reasoning=reasoning),
        Message(role="assistant", content="Zoë is here.", reasoning=reasoning),
    ):
        prompt = codec.prompt(messages, [_TOOL])
        ids = codec.spell(said, [_TOOL], prompt)
        if ids[-1] not in codec.stops:
            raise CheckFailed(f"the codec's round trip fails on {name}: no special token ends a reply")
        earlier = sequence(messages) or []
        if prompt.ids[: len(earlier)] != earlier or len(prompt.ids) <= len(earlier):
            raise CheckFailed(f"the codec's round trip fails on {name}: a prompt does not continue the one before")
        read = codec.reply(messages, [_TOOL], prompt, Sample(ids, [0.0] * len(ids)))
        if meaning(read) != meaning(said):
            raise CheckFailed(f"the codec's round trip fails on {name}: wrote {meaning(said)}, read {meaning(read)}")
        messages += [read, *(Message(role="tool", content="Found.", tool_call_id=c.id) for c in read.tool_calls)]
        if read.tool_calls and "Found." not in codec.tokenizer.decode(codec.prompt(messages, [_TOOL]).ids):
            raise CheckFailed(f"the codec's round trip fails on {name}: its chat template drops tool results")
