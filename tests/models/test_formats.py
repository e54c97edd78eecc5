import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import call

from forkyard import ToolCall
from forkyard.core.messages import ToolSpec
from forkyard.models.formats import FORMATS

TYPES = {"text": "string", "n": "integer", "from": "number", "flag": "boolean", "items": "array", "map": "object"}
PROPERTIES = {name: {"type": type} for name, type in TYPES.items()} | {
    "maybe": {"anyOf": [{"type": "integer"}, {"type": "null"}]}
}
TOOLS = [ToolSpec(name="act", parameters={"type": "object", "properties": PROPERTIES})]

tricky = ["</tool_call>", "<tool_call>", "</parameter>", "\n", '"', "\\", ", n=1", "007", "true", ")", "'"]
text = st.lists(st.text(max_size=5) | st.sampled_from(tricky), max_size=4).map("".join)
number = st.floats(allow_nan=False, allow_infinity=False)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | number | text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(text, inner, max_size=3),
    max_leaves=5,
)
arguments = st.fixed_dictionaries(
    {},
    optional={
        "text": text,
        "n": st.integers(),
        "from": number,
        "flag": st.booleans(),
        "items": st.lists(values, max_size=3),
        "map": st.dictionaries(text, values, max_size=3),
        "maybe": st.none() | st.integers(),
    },
)


@pytest.mark.parametrize("name", FORMATS)
@given(st.sampled_from(["", "Let me look."]), st.lists(arguments, max_size=3))
def test_a_format_reads_what_it_writes(name, words, calls):
    calls = [ToolCall(name="act", arguments=given) for given in calls]
    format = FORMATS[name]
    written = format.join("Hm.", words, format.write_all(calls, TOOLS) if calls else "", opened=False)
    reasoning, rest = format.split(written)
    assert (reasoning, *format.read(rest, TOOLS)) == ("Hm.", words, calls)


@pytest.mark.parametrize("name", FORMATS)
@given(st.data())
def test_no_text_makes_a_format_raise(name, data):
    format = FORMATS[name]
    own = re.findall(r"<[^<>]*>|\[\w+\]|\w+|.", format.write_all([call("act", n=1, text="a")], TOOLS))
    pieces = data.draw(st.lists(st.sampled_from([*tricky, *own, "act(", "{", "\0", "1e999"])))
    words, calls = format.read(format.split("".join(pieces))[1], TOOLS)
    assert "<tool_call>" not in words or name not in ("hermes", "qwen-xml", "glm", "granite")
    assert all(one.malformed is None or not one.arguments for one in calls)


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("hermes", '<tool_call>{"name": "act", "arguments": {"n": 1}</tool_call>'),
        ("hermes", '<tool_call>{"name": "act", "arguments": {"text": "a\nb"}}</tool_call>'),
        ("hermes", '<tool_call>{"name": "act", "argu'),
        ("hermes", '<tool_call>{"name": "act", "arguments": [1]}</tool_call>'),
        ("qwen-xml", "<tool_call><function=act><parameter=n>1</function></tool_call>"),
        ("glm", "<tool_call>act<arg_key>n</arg_key><arg_value>1</arg_value>"),
        (
            "glm",
            "<tool_call>act<arg_key>text</arg_key><arg_value>a<arg_key>n</arg_key><arg_value>1</arg_value></tool_call>",
        ),
        ("harmony", "<|channel|>commentary to=functions.act"),
        ("llama", '{"name": "act", "parameters": {"n": 1}'),
        ("mistral", "[TOOL_CALLS]act"),
        ("mistral", '[TOOL_CALLS][{"name": "act", "arguments": {"n": 1}]'),
        ("gemma", "<|tool_call>call:act{text:bare}<tool_call|>"),
        ("granite", '<|tool_call|>[{"name": "act", "arguments": {"n": 1}]'),
        ("olmo", "<function_calls>act</function_calls>"),
        ("compact", 'act("unclosed'),
        ("compact", "act(__import__('os').getcwd())"),
    ],
)
def test_a_broken_call_is_a_format_error_not_plain_text(name, written):
    words, (broken,) = FORMATS[name].read(written, TOOLS)
    assert (words, broken.name, bool(broken.malformed)) == ("", "act", True)


def test_xml_arguments_are_typed_by_the_schema():
    given = {"text": "007", "n": "007", "flag": "False", "maybe": "None", "from": "lots", "other": "1"}
    written = (
        "<function=act>" + "".join(f"<parameter={k}>\n{v}\n</parameter>\n" for k, v in given.items()) + "</function>"
    )
    typed = {"text": "007", "n": 7, "flag": False, "maybe": None, "from": "lots", "other": "1"}
    assert FORMATS["qwen-xml"].read(written, TOOLS)[1][0].arguments == typed


def test_compact_calls_take_what_small_models_write():
    read = FORMATS["compact"].read
    assert read("act(Ada, 7, flag=True)", TOOLS) == ("", [call("act", text="Ada", n=7, flag=True)])
    assert read("Sorry (really), no.", TOOLS) == ("Sorry (really), no.", [])


def test_an_answer_in_json_is_not_a_llama_call():
    assert FORMATS["llama"].read('{"name": "Ada", "age": 36}', TOOLS) == ('{"name": "Ada", "age": 36}', [])
