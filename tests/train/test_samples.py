import json

import pytest
import tiny
from support import call

from forkyard import BadInput, Message
from forkyard.core.errors import CheckFailed
from forkyard.core.messages import ToolSpec
from forkyard.models.codec import Codec, Sample
from forkyard.train.data.conversations import read_conversations
from forkyard.train.data.round_trip import check_round_trip
from forkyard.train.data.samples import TrainingSample, to_samples

TOOLS = [ToolSpec(**tiny.TOOL["function"])]


def reply(codec, messages, text):
    """Spelt a byte at a time, which the tokenizer itself would never do. Returns the prompt and the sampled ids."""
    ids = [*(id for char in text for id in codec.tokenizer.encode(char)), codec.tokenizer.eos_token_id]
    prompt = codec.prompt(messages, TOOLS)
    messages.append(codec.reply(messages, TOOLS, prompt, Sample(ids, [-n / 10 for n in range(len(ids))])))
    return prompt.ids, ids


def test_sampled_ids_are_trained_untouched_and_observations_are_not():
    codec, messages = Codec(tiny.tokenizer()), [Message(role="user", content="Go.")]
    _, first = reply(codec, messages, 'sql("cancel")')
    messages.append(Message(role="tool", content="the order"))
    prompt, second = reply(codec, messages, "cancel")
    (sample,) = to_samples(messages, advantage=0.5)
    assert sample.ids == prompt + second
    assert [sample.ids[position] for position in sample.targets] == first + second
    assert second[:-1] != codec.tokenizer.encode("cancel")
    assert (sample.logprobs[len(first) + 1], sample.advantage) == (-0.1, 0.5)


def test_a_rewritten_history_starts_a_new_sample():
    codec, messages = Codec(tiny.tokenizer()), [Message(role="user", content="Go.")]
    first = reply(codec, messages, "cancel")
    summary = [Message(role="user", content="You said so. Go on.")]
    second = reply(codec, summary, "order")
    samples = to_samples([*messages, Message(role="assistant", content="Not the model's."), *summary])
    assert [sample.ids for sample in samples] == [first[0] + first[1], second[0] + second[1]]
    assert [len(sample.targets) for sample in samples] == [len(first[1]), len(second[1])]


@pytest.mark.parametrize("template", tiny.TEMPLATES)
def test_each_format_passes_the_round_trip(template):
    assert check_round_trip(Codec(tiny.tokenizer(template))) is None


def test_a_template_that_drops_results_or_a_lossy_tokenizer_fails_it():
    from tokenizers.normalizers import Lowercase

    deaf = tiny.TEMPLATES["hermes"].replace("for m in messages", "for m in messages if m.role != 'tool'")
    with pytest.raises(CheckFailed, match="drops tool results"):
        check_round_trip(Codec(tiny.tokenizer(deaf)))
    (lossy := tiny.tokenizer()).backend_tokenizer.normalizer = Lowercase()
    with pytest.raises(CheckFailed, match=r"wrote .*Zoë.* read .*zoë"):
        check_round_trip(Codec(lossy))


def test_conversations_are_read_in_their_usual_variants(tmp_path):
    function = {"name": "sql", "arguments": {"query": "q"}}
    messages = [
        {"role": "developer", "content": "Rules."},
        {"role": "user", "content": [{"type": "text", "text": "Go."}], "name": "Ada"},
        {"role": "assistant", "content": None, "tool_calls": [{"id": "1", "function": function}], "weight": 0},
        {"role": "tool", "tool_call_id": "1", "content": "ok"},
        {"role": "assistant", "content": "Done.", "reasoning_content": "Easy.", "tool_calls": None},
    ]
    (path := tmp_path / "data.jsonl").write_text(json.dumps({"messages": messages, "tools": [tiny.TOOL]}), "utf-8-sig")
    (read,) = read_conversations(path)
    assert [(m.role, m.content) for m in read.messages[:2]] == [("system", "Rules."), ("user", "Go.")]
    assert read.messages[2].tool_calls[0].model_copy(update={"id": ""}) == call("sql", query="q")
    assert (read.taught, list(read.tools), read.messages[4].reasoning) == ([False] * 4 + [True], TOOLS, "Easy.")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ({"prompt": "a"}, "messages is missing"),
        ({"messages": [{"role": "user", "content": "a"}]}, "no assistant message"),
        ({"messages": [{"role": "assistant", "content": "a"}]}, "must be the user's"),
        ({"messages": [{"role": "user", "content": [{"type": "input_audio"}]}]}, "not a Chat Completions"),
        ({"messages": [{"role": "user"}, {"role": "assistant", "tool_call": {}}]}, "message 2 is empty"),
        ({"messages": [], "outcome": "fail"}, "did not pass"),
    ],
)
def test_a_bad_conversation_is_named_by_its_line(tmp_path, line, cause):
    (path := tmp_path / "data.jsonl").write_text("\n" + json.dumps(line))
    with pytest.raises(BadInput, match=f"line 2: .*{cause}"):
        list(read_conversations(path))


def test_a_last_id_that_is_swapped_is_not_trained():
    sample = TrainingSample([5, 6, 7], targets=[1, 2], logprobs=[-1, -2])
    assert sample.ending_in(0) == TrainingSample([5, 6, 0], targets=[1], logprobs=[-1])
