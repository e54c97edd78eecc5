"""Any tool and any history reaches each service in a form that it accepts."""

import pytest
from models.providers.strict.services import SERVICES
from models.providers.strict.wire import Said, subschemas

from forkyard import Message, ToolCall
from forkyard.core.messages import ToolSpec, latest_images
from forkyard.models.registry import Models

PAIR = [{"type": "integer"}, {"type": "integer"}]
PLACE = {"type": "object", "properties": {"city": {"type": "string"}}}


def taking(**properties):
    return {"type": "object", "properties": properties}


NAMES = ["shop.find", "shop_find", "shop/find", "3d view", "trouvé", "x" * 70 + "a", "x" * 70 + "b"]
SCHEMAS = {
    "either": {"anyOf": [taking(id={"type": "integer"}), taking(email={"type": "string"})]},
    "one": taking(id={"type": "integer"}, email={"type": "string"}) | {"oneOf": [{"required": ["id"]}]},
    "both": {"allOf": [{"$ref": "#/$defs/Place"}, taking(id={"type": "integer"})], "$defs": {"Place": PLACE}},
    "root": {"$ref": "#/definitions/Place", "definitions": {"Place": PLACE}},
    "pair": taking(point={"type": "array", "prefixItems": PAIR, "minItems": 2, "maxItems": 2}),
    "old_pair": taking(point={"type": "array", "items": PAIR}),
    "bare": taking(rows={"anyOf": [{"type": "array"}, {"type": "null"}]}, tags={"type": ["array", "null"]}),
    "referred": taking(place={"$ref": "#/definitions/Place"}) | {"definitions": {"Place": PLACE}},
    "tree": taking(node={"$ref": "#/$defs/Node"}) | {"$defs": {"Node": taking(child={"$ref": "#/$defs/Node"})}},
    "keywords": taking(anyOf={"type": "string"}, items={"type": "array"}, type={"type": "string"}),
    "nothing": {},
}
TOOLS = [ToolSpec(name=name, description=name, parameters=taking()) for name in NAMES]
TOOLS += [ToolSpec(name=name, description=name, parameters=schema) for name, schema in SCHEMAS.items()]
FIND = [ToolSpec(name="find", parameters=taking(name={"type": "string"}))]
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
IMAGE = f"data:image/png;base64,{PIXEL}"


def user(text, **fields):
    return Message(role="user", content=text, **fields)


def assistant(text):
    return Message(role="assistant", content=text)


def answers(reply, text="order 7", **fields):
    return [Message(role="tool", content=text, tool_call_id=call.id, **fields) for call in reply.tool_calls]


def exchange(call, text="order 7", **fields):
    """A call that this service did not write, and its result."""
    reply = Message(role="assistant", tool_calls=(call,))
    return [reply, *answers(reply, text, **fields)]


def find(id):
    return ToolCall(name="find", arguments={"name": "Tom"}, id=id)


def fields_of(schema):
    return {name for part in subschemas(schema) for name in part.get("properties", {})}


@pytest.fixture(params=SERVICES)
def service(serve, request):
    return serve(request.param)


@pytest.fixture
async def model(service):
    async with Models(0) as models:
        yield models.open(service.settings())


async def test_awkward_names_and_schemas_are_offered_and_called_under_the_worlds_own_names(service, model):
    service.policy = lambda asked: Said(calls=[(tool.name, {"meant": tool.description}) for tool in asked.tools])
    reply = (await model.complete([user("Go.")], TOOLS)).message
    assert [call.name for call in reply.tool_calls] == [*NAMES, *SCHEMAS]
    for tool, offered in zip(TOOLS, service.asked[0].tools, strict=True):
        assert fields_of(tool.parameters) <= fields_of(offered.schema), offered
    await model.complete([user("Go."), reply, *answers(reply)], TOOLS)
    assert service.asked[1].texts("call") == [tool.name for tool in service.asked[0].tools]
    assert (service.refused, service.forgotten) == ([], [])


HISTORIES = {
    "an empty reply": [assistant(""), user("Well?")],
    "a blank reply": [assistant(" \n"), user("Well?")],
    "an empty message from the user": [assistant("Yes?"), user("")],
    "the assistant last": [*exchange(find("c1")), assistant("A tool said this to the user.")],
    "two replies in a row": [assistant("One."), *exchange(find("c1"))],
    "the user straight after a result": [*exchange(find("c1")), user("And mine?")],
    "instructions in the middle": [*exchange(find("c1")), Message(role="system", content="Be brief."), user("So?")],
    "broken arguments": exchange(ToolCall.from_json("find", '{"name": ', "c1"), "Unreadable.", rejected=True),
    "a call with no name": exchange(ToolCall.from_json("", "oops", "c1"), "Unreadable.", rejected=True),
    "a tool that does not exist": exchange(ToolCall(name="look up!", id="c1"), "No such tool.", rejected=True),
    "an empty result": exchange(find("c1"), ""),
    "an empty rejection": exchange(find("c1"), "", rejected=True),
    "another provider's ids": [*exchange(find("functions.find:0")), *exchange(find("c" * 90))],
    "one id twice": [*exchange(find("call_0")), *exchange(find("call_0"))],
    "a screenshot": exchange(find("c1"), images=(IMAGE,)),
}


async def test_odd_histories_are_accepted_with_nothing_lost(service, model):
    service.policy, problems = lambda asked: Said("Fine."), {}
    cases = [(label, [user("Go."), *history], FIND) for label, history in HISTORIES.items()]
    cases.append(("the assistant first", [assistant("Welcome."), user("Go.")], FIND))
    cases.append(("calls, and no tools on offer", [user("Go."), *exchange(find("c1")), user("Plan.")], []))
    for label, history, tools in cases:
        try:
            await model.complete([Message(role="system", content="Rules."), *history], tools)
        except Exception as error:
            problems[label] = str(error)
            continue
        seen = service.asked[-1]
        text = " ".join(event.text for event in seen.events)
        if lost := [message.content for message in history if message.content.strip() not in text]:
            problems[label] = f"lost {lost}"
        if len(seen.texts("image")) != sum(len(message.images) for message in history):
            problems[label] = "lost an image"
    assert problems == {}


async def test_a_conversation_goes_on_when_its_old_screenshots_are_dropped(service, model):
    service.policy = lambda asked: Said(calls=[("find", {"name": f"page {len(asked.texts('call'))}"})])
    messages = [user("Go.", images=(IMAGE,))]
    for _ in range(3):
        reply = (await model.complete(latest_images(messages, 1), FIND)).message
        messages += [reply, *answers(reply, images=(IMAGE,))]
    assert [len(asked.texts("image")) for asked in service.asked] == [1, 1, 1]


async def test_a_reply_that_is_only_thinking_can_be_sent_back(service, model):
    service.policy = lambda asked: Said()
    reply = (await model.complete([user("Go.")], FIND)).message
    assert (reply.content, reply.tool_calls, len(service.requests)) == ("", (), 1)
    await model.complete([user("Go."), reply, user("Well?")], FIND)


async def test_what_another_service_signed_is_not_passed_on(serve, service, model):
    for name in [name for name in ("anthropic", "gemini-chat", "deepseek") if SERVICES[name] != service.offer]:
        other = serve(name)
        other.policy = lambda asked: Said(calls=[("find", {"name": "Tom"})])
        async with Models(0) as models:
            reply = (await models.open(other.settings()).complete([user("Go.")], FIND)).message
        await model.complete([user("Go."), reply, *answers(reply)], FIND)
        assert service.asked[-1].texts("call") == ["find"]
