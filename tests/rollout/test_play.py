import pytest
from support import Scripted, call, fork, play, rows, solution

from forkyard import AttemptError, Reply
from forkyard.agents.builtin import ToolsAgent
from forkyard.core.episodes import Observation
from forkyard.core.errors import ContextOverflow
from forkyard.rollout.config import RolloutConfig
from forkyard.rollout.log import EpisodeLog
from forkyard.rollout.recorder import EpisodeRecorder

INSERT = call("sql", query="insert into t (v) values (1)")
LOOK = call("sql", query="select 1")


@pytest.fixture
def attempt(make_world):
    async def attempt(agent, user=None, judge=None, max_steps=50, **task):
        world = await make_world(
            tasks=[{"id": "a", "query": "Add one.", "solution": solution(INSERT), **task}], policy="Rules."
        )
        models = {role: model for role, model in {"agent": agent, "user": user, "judge": judge}.items() if model}
        task = world.tasks[0].model_copy(update={"user": "You want one." if user else None})
        return await play(world, task, 0, RolloutConfig(ToolsAgent(), models, max_steps=max_steps))

    return attempt


async def test_an_episode_records_messages_steps_rows_and_tokens(attempt):
    episode = await attempt(Scripted([LOOK, INSERT], "Done."))
    assert (episode.outcome, episode.ended_by, episode.usage["agent"].input) == ("pass", "agent", 20)
    assert [message.role for message in episode.messages] == [
        "system",
        "user",
        "assistant",
        "tool",
        "tool",
        "assistant",
    ]
    assert [m.tool_call_id for m in episode.messages[3:5]] == [one.id for one in episode.messages[2].tool_calls]
    assert [(step.turn, len(step.below[0].changes)) for step in episode.steps] == [(0, 0), (0, 1), (1, 0)]


async def test_limits_are_the_agents_doing_and_are_graded(attempt):
    looping = await attempt(model := Scripted(INSERT, LOOK), max_steps=3)
    assert (looping.outcome, looping.ended_by, len(model.requests)) == ("pass", "max_steps", 3)
    overflowing = await attempt(Scripted(LOOK, ContextOverflow()))
    assert (overflowing.outcome, overflowing.ended_by) == ("fail", "context")


@pytest.mark.parametrize(
    "config",
    [
        {"agent": Scripted(INSERT, AttemptError("down"))},
        {"agent": Scripted("Sure?"), "user": Scripted(AttemptError("down"))},
        {"agent": Scripted("Sure?"), "user": Scripted(ContextOverflow())},
        {"agent": Scripted("Sure?"), "user": Scripted(" ")},
        {"agent": Scripted(INSERT, "Done."), "judge": Scripted("Perhaps"), "rubrics": ["Polite?"]},
    ],
)
async def test_what_the_agent_did_not_cause_has_no_score(attempt, config):
    episode = await attempt(**config)
    assert (episode.outcome, episode.verdict) == ("error", None)


async def test_the_user_hears_only_replies_and_ends_the_conversation(attempt):
    episode = await attempt(Scripted(LOOK, "How many? <DONE>", INSERT, "Added."), user := Scripted("One.", "<DONE>"))
    assert (episode.outcome, episode.ended_by, episode.messages[-1].content) == ("pass", "user", "Added.")
    assert "You want one." in user.requests[1][0].content
    assert [message.content for message in user.requests[1][2:]] == ["Add one.", "How many?", "One.", "Added."]
    assert (episode.steps[1].observation.text, episode.steps[1].below[0].observation.over) == ("One.", True)


async def test_a_user_who_agrees_and_leaves_lets_the_agent_finish(attempt):
    episode = await attempt(Scripted("Shall I?", INSERT, "Added."), user := Scripted("Yes, go ahead. <DONE>"))
    assert (episode.outcome, episode.ended_by, len(user.requests)) == ("pass", "user", 1)
    assert episode.messages[3].content == "Yes, go ahead."


async def test_rubrics_decide_a_verdict_only_when_they_can(attempt):
    assert (
        await attempt(
            Scripted(INSERT, "Done."), judge=Scripted('{"answer": "yes"}', '{"answer": "no"}'), rubrics=["A?", "B?"]
        )
    ).outcome == "fail"
    assert (await attempt(Scripted("No."), judge=(judge := Scripted("?")), rubrics=["A?"])).outcome == "fail"
    assert not judge.requests
    assert (await attempt(Scripted(INSERT, "Done."), rubrics=["A?"])).verdict.unchecked


class Counting:
    def __init__(self, env, state):
        self.env, self.state, self.briefing = env, state, env.briefing

    async def step(self, action):
        self.state["steps"] = self.state.get("steps", 0) + 1
        observation = await self.env.step(action)
        return Observation(**observation.model_dump() | {"text": f"{self.state['steps']}: {observation.text}"})


async def test_the_database_the_layers_and_the_conversation_fork_together(make_world):
    world = await make_world(tasks=[{"id": "a", "query": "q", "user": "u", "solution": solution(INSERT, INSERT)}])
    user = Scripted("Go on.", "<DONE>")
    config = RolloutConfig(ToolsAgent(), {"agent": Scripted(INSERT, "Left."), "user": user}, layers=[Counting])
    async with world.open(world.tasks[0], 0) as instance:
        parent = EpisodeRecorder(instance, world.tasks[0], config, 0, EpisodeLog())
        await parent.step(INSERT)
        await parent.step(Reply(text="More?"))
        async with fork(parent, 1) as left, fork(parent, 2) as right:
            await left.run()
            assert (await right.step(LOOK)).text.startswith("3: ")
            await right.step(Reply(text="Right."))
            assert ((await left.grade()).passed, (await right.grade()).passed) == (True, False)
        assert [[m.content for m in request[3:]] for request in user.requests[1:]] == [
            ["More?", "Go on.", "Left."],
            ["More?", "Go on.", "Right."],
        ]
        assert (len(parent.log.steps), parent.log.ended_by) == (2, None)
        assert await rows(instance, "select count(*) from t") == [(1,)]
