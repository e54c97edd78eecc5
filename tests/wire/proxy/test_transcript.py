"""What harnesses do to their history, and the samples that come of it."""

import pytest
import tiny

from forkyard import Message, ModelSettings
from forkyard.core.episodes import Episode
from forkyard.core.messages import ToolSpec
from forkyard.core.turns import conversation, extending, main_branch
from forkyard.models.codec import Codec, Sample
from forkyard.models.token_model import TokenModel
from forkyard.train.data.samples import samples_of
from forkyard.wire.proxy.transcript import Transcript

TOOLS = [ToolSpec(**tiny.TOOL["function"])]


def user(text):
    return Message(role="user", content=text)


def result(reply):
    return Message(role="tool", content="ok", tool_call_id=reply.tool_calls[0].id)


class Harness:
    def __init__(self):
        self.transcript, self.codec, self.calls = Transcript(), Codec(tiny.tokenizer()), []

    async def ask(self, messages, text, tools=TOOLS):
        """The reply is spelt a byte at a time, so encoding it again would show. It comes back as a harness keeps it."""
        ids = [*(id for char in text for id in self.codec.tokenizer.encode(char)), self.codec.tokenizer.eos_token_id]

        async def sample(request):
            self.calls.append((request.prompt, ids))
            return Sample(ids, [-1.0] * len(ids))

        parent, recorded = self.transcript.find(messages, tools)
        completion = await TokenModel(self.codec, sample, ModelSettings(name="hf/m"), 9999).complete(recorded, tools)
        sent = self.transcript.add(parent, completion.message, lost=False)[1]
        calls = [
            call.model_copy(update={"arguments": {}, "name": "invalid", "malformed": None}) for call in sent.tool_calls
        ]
        return Message(role="assistant", content=f"{sent.content}\n", tool_calls=calls)

    @property
    def samples(self):
        return samples_of(Episode(task="t", attempt=0, turns=self.transcript.turns))

    def trained(self):
        """The calls whose reply is a target, after exactly the prompt that it had; and no other token is."""
        found = [
            number
            for number, (prompt, ids) in enumerate(self.calls)
            for sample in self.samples
            if sample.ids[: len(prompt) + len(ids)] == prompt + ids and len(prompt) in sample.targets
        ]
        assert sum(len(sample.targets) for sample in self.samples) == sum(len(self.calls[n][1]) for n in found)
        return found


@pytest.fixture
def harness():
    return Harness()


async def test_rewritten_echoes_stay_one_sequence(harness):
    history = [user("Go.")]
    for text in ('sql("cancel")', 'sql("cancel"', "cancel the order", 'sql(query = "order")'):
        history += [reply := await harness.ask(history, text), result(reply) if reply.tool_calls else user("More.")]
    assert (len(harness.samples), harness.trained(), extending(harness.transcript.turns)) == (1, [0, 1, 2, 3], 3)


async def test_a_retry_drops_the_reply_that_it_replaces(harness):
    await harness.ask([user("Go.")], "cancel")
    reply = await harness.ask([user("Go.")], "order")
    await harness.ask([user("Go."), reply, user("More.")], "user")
    assert (len(harness.samples), harness.trained()) == (1, [1, 2])


async def test_a_reply_that_the_harness_threw_away_is_still_its_models_doing(harness):
    await harness.ask([user("Go.")], "cancel")
    await harness.ask([user("Go."), user("Use a tool.")], 'sql("order")')
    assert (len(harness.samples), harness.trained()) == (2, [0, 1])


async def test_side_calls_subagents_and_compaction_are_branches(harness):
    first = await harness.ask([user("Go.")], 'sql("cancel")')
    history = [user("Go."), first, result(first)]
    await harness.ask([*history, user("You are a subagent.")], "order")
    second = await harness.ask(history, 'sql("order")')
    await harness.ask([user("Summary."), second, result(second)], "assistant")
    await harness.ask([user("A title?")], "user", tools=[])
    assert (len(harness.samples), harness.trained()) == (4, [0, 1, 2, 3, 4])
    messages = conversation(turns := harness.transcript.turns, main_branch(turns))[1]
    assert (messages[1].tool_calls[0].arguments, messages[-1].content) == ({"query": "order"}, "assistant")
