from types import SimpleNamespace

from support import call, solution
from wrapped import CANCEL, FIND, played

from forkyard.core.episodes import Episode, Observation, Step
from forkyard.core.messages import Message
from forkyard.core.turns import Turn
from forkyard.viewer import charts
from forkyard.viewer.side_by_side import side_by_side
from forkyard.viewer.story import story


class Unblamed:
    def blamed(self, task, attempt):
        return None

    def explained(self, task, attempt):
        return iter(())

    def values(self, task, attempt):
        return {}


def read(episode):
    return story(Unblamed(), episode, {})


async def test_each_call_has_its_result_and_its_rows_and_two_attempts_part():
    good = read(await played([], [FIND, FIND], CANCEL))
    assert [(beat.turn, len(beat.calls)) for beat in good.beats] == [(None, 0), (0, 2), (1, 1), (2, 0)]
    assert [(c.result.content, len(c.step.below[0].changes)) for c in good.beats[2].calls] == [("ok", 1)]
    assert not good.apart and not good.beats[1].after
    wrong = read(await played([], [FIND, FIND], call("cancel", id=1)))
    curt = read(await played([], [FIND, FIND], CANCEL, says="No."))
    assert [side_by_side(good, other).parting for other in (wrong, curt, good)] == [2, 3, None]


async def test_what_a_layer_put_in_the_conversation_is_not_the_agents():
    episode = await played([{"setup": {"actions": solution(FIND)}}], CANCEL)
    assert [(beat.own, beat.turn) for beat in read(episode).beats[1:]] == [
        (False, None),
        (True, 0),
        (True, 1),
    ]


def test_a_harnesss_calls_are_matched_by_their_arguments():
    own = call("mcp__world__cancel", id=2).model_copy(update={"id": "theirs"})
    messages = [Message(role="user", content="Go."), Message(role="assistant", tool_calls=[own])]
    turns = [Turn(), Turn(parent=0, message=messages[0]), Turn(parent=1, message=messages[1], sampled=True)]
    steps = [Step(turn=0, action=call("cancel", id=n), observation=Observation(text=str(n))) for n in (1, 2)]
    told = read(Episode(task="a", attempt=0, messages=messages, turns=turns, steps=steps))
    assert (told.beats[1].calls[0].step, told.apart) == (steps[1], steps[:1])


def test_a_chart_keeps_any_line_within_its_box():
    for values in ([0], [3, 3], [-1e-9, 2e-9], [5e6, 7e6], range(5000)):
        drawn = charts.chart("", "", {"": [charts.Point(x, y, "") for x, y in enumerate(values, 1)]}, shares=False)
        left, right, top, bottom = drawn.box
        assert all(left <= p.x <= right and top <= p.y <= bottom for p in drawn.lines[""])
        assert len(drawn.lines[""]) <= 401 and len({tick.label for tick in drawn.ys}) == len(drawn.ys) > 1


async def test_like_steps_are_level_and_a_write_matters_more_than_a_look_up():
    good = read(await played([], FIND, CANCEL))
    slow = read(await played([], call("find", name="Bob"), FIND, call("cancel", id=2)))
    both = side_by_side(good, slow)
    assert [tuple(beat and beat.turn for beat in pair) for pair in both.pairs[1:]] == [
        (None, 0),
        (0, 1),
        (1, 2),
        (2, 3),
    ]
    assert both.parting == 3
    noisy = read(await played([{"noise": {}}], FIND, CANCEL))
    assert side_by_side(good, noisy)[1:] == (1, "The same call gave different results here", False)


async def test_a_write_that_was_refused_is_marked_and_not_the_like_step_that_its_repair_follows():
    good = read(await played([], FIND, CANCEL))
    refused = read(await played([{"read_only": {"tools": ["cancel"]}}], FIND, CANCEL))
    repair = SimpleNamespace(edits=[SimpleNamespace(kind="add", tool="cancel", step=2)])
    both = side_by_side(good, refused._replace(explained=repair))
    assert both[1:] == (2, "The same call changed the world in only one of them", True)
