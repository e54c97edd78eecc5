"""Each family's published chat template, as TRL ships it, on a small tokenizer that has its control tokens."""

import os
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import pytest
import tiny
from pydantic import BaseModel
from support import call

from forkyard import BadInput, Message, ModelSettings
from forkyard.core.messages import ToolSpec
from forkyard.models.codec import Codec, Sample, meaning, sequence
from forkyard.models.formats import FORMATS
from forkyard.models.pretrained import load_codec
from forkyard.models.token_model import TokenModel
from forkyard.train.data.round_trip import check_round_trip

FOLDER = Path(find_spec("trl").origin).with_name("chat_templates")
CONTROL = re.compile(
    r"""<\|[\w"]+\|?>|<\w+\|>|<｜[\w▁]+｜>|｜DSML｜|\[/?[A-Z_]{4,}\]|</?(?:think|tool_call|arg_key|arg_value)>"""
)
ENDS = ("<|return|>", "<|eot_id|>", "<|im_end|>", "<｜end▁of▁sentence｜>", "<|end_of_text|>")
PROPERTIES = {"id": {"type": "integer"}, "why": {"type": "string"}}
TOOLS = [ToolSpec(name="cancel", description="Cancel.", parameters={"type": "object", "properties": PROPERTIES})]
OPENING = [Message(role="system", content="Be brief."), Message(role="user", content="Cancel order 7.")]
ARGUMENTS = {"id": 7, "why": "007"}

HERMES = '<tool_call>\n{"name": "cancel", "arguments": {"id": 7, "why": "007"}}\n</tool_call><|im_end|>'
XML = "<tool_call>\n<function=cancel>\n<parameter=id>\n7\n</parameter>\n<parameter=why>\n007\n</parameter>\n</function>"
GLM = "<tool_call>cancel\n<arg_key>id</arg_key>\n<arg_value>7</arg_value>"
GLM += "\n<arg_key>why</arg_key>\n<arg_value>007</arg_value>"
GEMMA = '<|tool_call>call:cancel{id:7,why:<|"|>007<|"|>}<tool_call|><|tool_response>'
ANALYSIS = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
JSON = '{"id": 7, "why": "007"}'
DSML = (
    '<｜DSML｜ calls>\n<｜DSML｜ invoke name="cancel">\n'
    '<｜DSML｜ parameter name="id" string="false">7</｜DSML｜ parameter>\n'
    '<｜DSML｜ parameter name="why" string="true">007</｜DSML｜ parameter>\n</｜DSML｜ invoke>\n</｜DSML｜ calls>'
)
# A template, its format, and what its model writes: a call, and then an answer. All that think, think "Hm."
FAMILIES = {
    "qwen2_5": ("hermes", HERMES, "Done.<|im_end|>"),
    "qwen3": ("hermes", f"<think>\nHm.\n</think>\n\n{HERMES}", "<think>\nHm.\n</think>\n\nDone.<|im_end|>"),
    "qwen3_coder": ("qwen-xml", f"{XML}\n</tool_call><|im_end|>", "Done.<|im_end|>"),
    "qwen3_5_think": (
        "qwen-xml",
        f"Hm.\n</think>\n\n{XML}\n</tool_call><|im_end|>",
        "Hm.\n</think>\n\nDone.<|im_end|>",
    ),
    "glm4moe": (
        "glm",
        f"\n<think>Hm.</think>\n{GLM}\n</tool_call><|observation|>",
        "\n<think>Hm.</think>\nDone.<|user|>",
    ),
    "glm4_7": ("glm", f"Hm.</think>{''.join(GLM.split())}</tool_call><|observation|>", "Hm.</think>Done.<|user|>"),
    "gptoss": (
        "harmony",
        f"{ANALYSIS} to=functions.cancel<|channel|>commentary json<|message|>{JSON}<|call|>",
        f"{ANALYSIS}<|channel|>final<|message|>Done.<|return|>",
    ),
    "llama3_1": ("llama", f'{{"name": "cancel", "parameters": {JSON}}}<|eot_id|>', "Done.<|eot_id|>"),
    "llama3_2": ("llama", f'{{"name": "cancel", "parameters": {JSON}}}<|eot_id|>', "Done.<|eot_id|>"),
    "mistral_medium_3_5": (
        "mistral",
        f"[THINK]Hm.[/THINK][TOOL_CALLS]cancel[ARGS]{JSON}</s>",
        "[THINK]Hm.[/THINK]Done.</s>",
    ),
    "gemma4_v5": ("gemma", f"<|channel>thought\nHm.\n<channel|>{GEMMA}", "Hm.\n<channel|>Done.<turn|>"),
    "deepseekv4_1_flash": (
        "deepseek",
        f"Hm.</think>\n\n{DSML}<｜end▁of▁sentence｜>",
        "Hm.</think>Done.<｜end▁of▁sentence｜>",
    ),
    "olmo3_instruct": (
        "olmo",
        '<function_calls>cancel(id=7, why="007")</function_calls><|im_end|>',
        "Done.<|im_end|>",
    ),
}


def tokenizer_for(template):
    tokenizer = tiny.tokenizer(template)
    tokens = {*CONTROL.findall(template), "<|constrain|>", "<|python_tag|>"}
    tokenizer.add_tokens(sorted(tokens), special_tokens=True)
    end = next((end for end in ENDS if end in template), "</s>")
    tokenizer.add_special_tokens({"bos_token": "<s>", "eos_token": end})
    return tokenizer


@cache
def tokenizer_of(file):
    return tokenizer_for((FOLDER / f"{file}.jinja").read_text())


@cache
def codec_of(file):
    return Codec(tokenizer_of(file), thinking="on" if file.startswith(("gemma4", "mistral_m")) else None)


def say(codec, messages, text, tools=TOOLS):
    """The reply of a model that writes `text`, and stops at the codec's first stop token."""
    ids = codec.tokenizer.encode(text, add_special_tokens=False)
    ids = ids[: next((place + 1 for place, id in enumerate(ids) if id in codec.stops), None)]
    return codec.reply(messages, tools, codec.prompt(messages, tools), Sample(ids, [-1.0] * len(ids)))


def shown(codec, messages, tools=TOOLS):
    return codec.tokenizer.decode(codec.prompt(messages, tools).ids)


def published(codec, messages, **variables):
    """What transformers makes of the conversation, with no help from the codec."""
    chat = [message.to_chat() | {"content": message.content} for message in messages]
    for turn, message in zip(chat, messages, strict=True):
        if message.reasoning:
            turn["thinking"] = message.reasoning
        for written, made in zip(turn.get("tool_calls", ()), message.tool_calls, strict=True):
            written["function"]["arguments"] = made.arguments
    tools = [tool.to_chat() for tool in TOOLS]
    return codec.tokenizer.apply_chat_template(
        chat, tools=tools, tokenize=False, add_generation_prompt=True, **variables
    )


def without_ids(messages):
    return [message.model_copy(update={"tokens": None}) for message in messages]


def check_two_turns(codec, calling, answering, **variables):
    thought = "Hm." * ("Hm." in calling)
    first = say(codec, OPENING, calling)
    assert meaning(first) == (thought, "", [("cancel", ARGUMENTS, False)])
    messages = [*OPENING, first, Message(role="tool", content="Cancelled.", tool_call_id=first.tool_calls[0].id)]
    assert codec.prompt(messages, TOOLS).reused == len(sequence(messages))
    assert shown(codec, messages) == shown(codec, without_ids(messages)) == published(codec, messages, **variables)
    second = say(codec, messages, answering)
    assert meaning(second) == (thought, "Done.", [])
    assert {first.tokens.sampled[-1], second.tokens.sampled[-1]} <= codec.stops
    messages += [second, Message(role="user", content="Thanks.")]
    theirs = published(codec, messages, **variables)
    assert shown(codec, without_ids(messages)) == theirs
    if thought:  # a template drops earlier reasoning when the user speaks, and the sampled ids keep it
        assert shown(codec, messages).rpartition("Done.")[2] == theirs.rpartition("Done.")[2]
    else:
        assert shown(codec, messages) == theirs
    again = codec.transcribe(without_ids(messages), TOOLS)
    assert [one.tokens.sampled for one in again if one.tokens] == [first.tokens.sampled, second.tokens.sampled]
    check_round_trip(codec)


@pytest.mark.parametrize("file", FAMILIES)
def test_two_turns_with_a_call_go_through_the_published_template_and_back(file):
    name, calling, answering = FAMILIES[file]
    variables = {"gemma4_v5": {"enable_thinking": True}, "mistral_medium_3_5": {"reasoning_effort": "high"}}
    assert codec_of(file).format is FORMATS[name]
    check_two_turns(codec_of(file), calling, answering, **variables.get(file, {}))


@pytest.mark.slow
def test_two_turns_with_a_call_go_through_granite_s_own_tokenizer_and_back():
    codec = load_codec(ModelSettings(name="hf/ibm-granite/granite-4.0-350m"))
    check_two_turns(codec, HERMES.replace("<|im_end|>", "<|end_of_text|>"), "Done.<|end_of_text|>")
    assert not codec.template.thinks


@pytest.mark.skipif(
    "FORKYARD_CHAT_TEMPLATES" not in os.environ,
    reason="TRL lacks these templates; set FORKYARD_CHAT_TEMPLATES to models/templates in llama.cpp's source",
)
@pytest.mark.parametrize(
    ("file", "calling", "result"),
    [
        (
            "mistralai-Mistral-Nemo-Instruct-2407",
            f'[TOOL_CALLS][{{"name": "cancel", "arguments": {JSON}, "id": "abcdefghi"}}]</s>',
            '[TOOL_RESULTS]{"content": Cancelled., "call_id": "abcdefghi"}[/TOOL_RESULTS]',
        ),
        (
            "Mistral-Small-3.2-24B-Instruct-2506",
            f"[TOOL_CALLS]cancel[CALL_ID]abcdefghi[ARGS]{JSON}</s>",
            "[TOOL_RESULTS]abcdefghi[TOOL_CONTENT]Cancelled.[/TOOL_RESULTS]",
        ),
        (
            "ibm-granite-granite-3.3-2B-Instruct",
            f'<|tool_call|>[{{"name": "cancel", "arguments": {JSON}}}]<|end_of_text|>',
            "<|start_of_role|>tool<|end_of_role|>Cancelled.<|end_of_text|>",
        ),
    ],
)
def test_older_members_of_a_family_go_through_their_templates_and_back(file, calling, result):
    codec = Codec(tokenizer_for(Path(os.environ["FORKYARD_CHAT_TEMPLATES"], f"{file}.jinja").read_text()))
    reply = say(codec, OPENING, calling)
    assert meaning(reply) == ("", "", [("cancel", ARGUMENTS, False)])
    messages = [*OPENING, reply, Message(role="tool", content="Cancelled.", tool_call_id=reply.tool_calls[0].id)]
    assert shown(codec, messages) == shown(codec, without_ids(messages))
    assert shown(codec, messages).startswith(published(codec, OPENING) + calling) and result in shown(codec, messages)
    check_round_trip(codec)


@pytest.mark.parametrize("file", FAMILIES)
def test_a_call_that_is_cut_off_is_malformed_and_the_model_hears_why(file):
    codec, calling = codec_of(file), FAMILIES[file][1]
    reply = say(codec, OPENING, calling[: calling.index("007") + 2])
    assert reply.content == "" and [bool(one.malformed) for one in reply.tool_calls] == [True]
    messages = [*OPENING, reply, Message(role="tool", content="Unreadable.", tool_call_id=reply.tool_calls[0].id)]
    assert "Unreadable." in shown(codec, messages) and "Unreadable." in shown(codec, without_ids(messages))


def awkward_history(text):
    calls = (call("cancel", why=text).model_copy(update={"id": "a"}), call("look").model_copy(update={"id": "b"}))
    return [
        *OPENING,
        Message(role="assistant", content="One moment.", reasoning="Both.", tool_calls=calls),
        Message(role="tool", content=f"First. {text}", tool_call_id="a"),
        Message(role="tool", content="Second.", tool_call_id="b"),
        Message(role="assistant"),
        Message(role="system", content="Hurry."),
        Message(role="user", content=text),
    ]


@pytest.mark.parametrize("file", [*FAMILIES, "gemma", "gemma3", "mistral_v3", "phi4_mini", "deepseekv3"])
def test_any_history_reaches_the_model_whole_and_its_text_stays_text(file):
    codec = codec_of(file)
    odd = awkward_history(" ".join(codec.tokenizer.convert_ids_to_tokens(sorted(codec.special))))
    for messages in (odd, codec.transcribe(odd, TOOLS)):
        assert re.search("(?s)Be brief.*look.*Second.*Hurry", shown(codec, messages))
        assert "First." in shown(codec, messages)
    plain, spelt = (codec.prompt(messages, TOOLS).ids for messages in (awkward_history("Hi."), odd))
    assert [id for id in spelt if id in codec.special] == [id for id in plain if id in codec.special]


@pytest.mark.parametrize("file", FAMILIES)
def test_a_reply_with_words_and_two_calls_is_read_as_it_is_spelt(file):
    codec, calls = codec_of(file), (call("cancel", why="a </think> b <think>"), call("cancel", id=1))
    said = Message(role="assistant", content="One moment.", reasoning="Both.", tool_calls=calls)
    ids = codec.spell(said, TOOLS)
    assert meaning(codec.reply(OPENING, TOOLS, codec.prompt(OPENING, TOOLS), Sample(ids, []))) == meaning(said)


@pytest.mark.parametrize(
    ("file", "text", "expected"),
    [
        ("gptoss", f"{ANALYSIS}<|channel|>commentary to=functions.cancel <|constrain|>json<|message|>{JSON}", "Hm."),
        ("gptoss", f"<|channel|>analysis<|message|>Hm.<|channel|>commentary to=cancel<|message|>{JSON}", "Hm."),
        ("llama3_1", f'<|python_tag|>{{"type": "function", "name": "cancel", "parameters": {JSON}}}<|eom_id|>', ""),
        ("mistral_medium_3_5", f'[TOOL_CALLS] [{{"name": "cancel", "arguments": {JSON}, "id": "abcdefghi"}}]', ""),
        ("mistral_medium_3_5", f"[TOOL_CALLS]cancel[CALL_ID]abcdefghi[ARGS]{JSON}", ""),
    ],
)
def test_other_spellings_that_a_family_uses(file, text, expected):
    assert meaning(say(codec_of(file), OPENING, text)) == (expected, "", [("cancel", ARGUMENTS, False)])


@pytest.mark.parametrize("file", [file for file in FAMILIES if "Hm." in FAMILIES[file][1]])
def test_reasoning_that_is_cut_off_is_not_speech(file):
    calling = FAMILIES[file][1]
    assert meaning(say(codec_of(file), OPENING, calling[: calling.index("Hm.") + 3])) == ("Hm.", "", [])


def test_gpt_oss_reasons_and_stops_in_its_own_way_with_compact_calls_too():
    codec = Codec(tokenizer_of("gptoss"), "compact")
    reply = say(codec, OPENING, f'{ANALYSIS}<|channel|>final<|message|>cancel(7, "007")<|return|>')
    assert meaning(reply) == ("Hm.", "", [("cancel", ARGUMENTS, False)])


def test_a_template_whose_calls_no_format_reads_is_not_taken_for_hermes():
    template = (FOLDER / "glm4_7.jinja").read_text().replace("arg_key", "name")
    assert Codec(tokenizer_for(template)).format is FORMATS["compact"]


class Line(BaseModel):
    sku: str
    size: Literal[1, 2] = 1
    parts: list["Line"] | None = None


class Order(BaseModel):
    lines: list[Line]
    note: str | None = None
    speed: Literal[1, 2] = 2


@pytest.mark.parametrize("file", ["gptoss", "gemma4_v5", "llama3_1", "phi4_mini"])
def test_nested_fields_reach_the_prompt(file):
    class Shipment(BaseModel):
        line: Line
        speed: Literal[1, 2] = 2

    tool = ToolSpec(name="ship", parameters=Shipment.model_json_schema())
    assert re.search("(?is)sku.{0,60}string", shown(codec_of(file), OPENING, [tool]))


def test_the_compact_listing_gives_types_only_to_a_tool_that_is_not_flat():
    nested = ToolSpec(name="ship", parameters=Order.model_json_schema())
    describe = FORMATS["compact"].describe
    assert describe(TOOLS[0]) == "cancel(id?, why?) - Cancel."
    assert describe(nested).startswith("ship(lines: [{sku: string, size?: 1 | 2, parts?: [{sku: string")
    assert describe(nested).endswith("note?: string, speed?: 1 | 2)")
    parts = [{"$ref": "#/definitions/A"}, {"properties": {"b": {"type": ["integer", "null"]}}}]
    older = {"properties": {"x": {"allOf": parts}}, "definitions": {"A": {"properties": {"a": {"enum": [1]}}}}}
    assert describe(ToolSpec(name="f", parameters=older)) == "f(x?: {b?: integer, a?: 1})"


@pytest.mark.parametrize(
    ("file", "thinking", "variables", "room"),
    [
        ("qwen3", None, {}, 16384),
        ("qwen3", "off", {"enable_thinking": False}, 1024),
        ("qwen3_thinking_2507", None, {}, 16384),
        ("qwen3_5_nothink", "on", {"enable_thinking": True}, 16384),
        ("qwen3_8", "low", {"reasoning_effort": "low"}, 16384),
        ("glm4moe", "off", {"enable_thinking": False}, 1024),
        ("gptoss", "high", {"reasoning_effort": "high"}, 16384),
        ("gptoss", "on", {}, 16384),
        ("gemma4_v10", None, {}, 1024),
        ("gemma4_v10", "on", {"enable_thinking": True}, 16384),
        ("mistral_medium_3_5", "off", {"reasoning_effort": "none"}, 1024),
        ("mistral_medium_3_5", "on", {"reasoning_effort": "high"}, 16384),
        ("llama3_1", None, {}, 1024),
    ],
)
async def test_thinking_is_switched_and_has_room(file, thinking, variables, room):
    requests = []

    async def sample(request):
        requests.append(request)
        return Sample([min(request.stops)], [-1.0])

    for codec in (Codec(tokenizer_of(file), thinking=thinking), Codec(tokenizer_of(file), variables=variables)):
        await TokenModel(codec, sample, ModelSettings(name="hf/m"), 1 << 20).complete(OPENING, TOOLS)
        assert codec.tokenizer.decode(requests[-1].prompt) == published(codec, OPENING, **variables)
        assert requests[-1].max_tokens == room


@pytest.mark.parametrize(
    ("file", "settings", "cause"),
    [
        ("llama3_1", {"thinking": "off"}, "has no switch"),
        ("qwen3", {"thinking": "high"}, "takes only off, on"),
        ("gptoss", {"thinking": "off"}, "takes only low, medium, high"),
        ("mistral_medium_3_5", {"thinking": "low"}, "takes only high"),
        ("qwen3", {"extra_body": {"chat_template_kwargs": {"enable_thinkng": False}}}, "enable_thinkng"),
        ("qwen3", {"extra_body": {"chat_template_kwargs": {"tools": []}}}, "has tools"),
        ("qwen3", {"extra_body": {"chat_template_kwargs": "off"}}, "must be an object"),
        ("qwen3", {"extra_body": {"chat_template_kwargs": {"enable_thinking": False}}, "thinking": "on"}, "disagree"),
        ("mistral_medium_3_5", {"extra_body": {"chat_template_kwargs": {"reasoning_effort": "x"}}}, "must be either"),
        ("qwen3", {"extra_body": {"min_p": 0.1}}, "leave out min_p"),
        ("qwen3", {"base_url": "http://127.0.0.1:1"}, "no address or key"),
        ("qwen3", {"key_env": "MY_KEY"}, "no address or key"),
    ],
)
def test_a_setting_that_nothing_reads_is_refused(tmp_path, file, settings, cause):
    tokenizer_of(file).save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text('{"model_type": "llama"}')
    stored = ModelSettings(name=f"hf/{tmp_path}", **settings)
    with pytest.raises(BadInput, match=cause):
        load_codec(stored)


@pytest.mark.parametrize("file", [*FAMILIES, "phi4_mini"])
def test_a_template_takes_the_schemas_that_servers_offer(file):
    odd = {
        "anything": {},
        "allowed": True,
        "pair": {"type": "array", "prefixItems": [{"type": "integer"}, {"type": "string"}]},
        "either": {"anyOf": [{"type": "integer"}, {"type": "array", "items": {}}], "default": 1},
        "maybe": {"type": ["string", "null"], "enum": ["a", None], "default": None},
        "free": {"type": "object", "additionalProperties": {"type": "integer"}},
        "type": {"const": 3},
    }
    schemas = [{}, {"type": "object"}, {"type": "object", "properties": odd}, Order.model_json_schema()]
    tools = [ToolSpec(name=f"shop.tool_{n}", parameters=schema) for n, schema in enumerate(schemas)]
    codec = codec_of(file)
    assert all(name in shown(codec, OPENING, tools) for name in (*odd, *(tool.name for tool in tools)))
    said = Message(role="assistant", tool_calls=(call("shop.tool_2", pair=[1, "a"], free={"a b": 1}),))
    ids = codec.spell(said, tools)
    assert meaning(codec.reply(OPENING, tools, codec.prompt(OPENING, tools), Sample(ids, []))) == meaning(said)
