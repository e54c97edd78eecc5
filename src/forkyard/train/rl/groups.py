"""The groups of attempts that one step played, and what they are good for."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from forkyard.core.episodes import Episode
from forkyard.core.errors import AttemptError
from forkyard.train.errors import NothingToLearn
from forkyard.train.journal import Entry
from forkyard.train.recipes.methods import Grpo
from forkyard.train.rl.curriculum import learnt

Group = Sequence[Episode]


@dataclass
class RolloutBatch:
    """All that one step played."""

    stage: Grpo
    groups: list[Group] = field(default_factory=list)
    played: list[Episode] = field(default_factory=list)  # by the model, whether or not a group took them
    errors: int = 0  # tries that ended in one
    forked: list[Episode] = field(default_factory=list)  # from part-way, so they count in no pass rate

    @property
    def broken(self) -> list[Group]:
        """An attempt stayed in error through its retries. The others are not a fair sample without it."""
        return [group for group in self.groups if any(episode.error for episode in group)]

    @property
    def usable(self) -> list[Group]:
        """With a reward, a group teaches only if its attempts differ in it."""
        sound = [group for group in self.groups if all(episode.trainable for episode in group)]
        fewest = 2 if self.stage.rewarded else 1
        return [group for group in sound if len({round(episode.reward, 9) for episode in group}) >= fewest]

    def figures(self) -> Entry:
        graded = [episode for episode in self.played if not episode.error]
        figures: Entry = {
            "reward": sum(episode.score for episode in graded) / max(len(graded), 1),
            "passed": sum(episode.outcome == "pass" for episode in graded) / max(len(graded), 1),
            "sampled_tokens": sum(e.usage["agent"].output for e in self.played + self.forked if "agent" in e.usage),
            "groups_drawn": len(self.groups),
            "groups_usable": len(self.usable),
            "groups_in_error": len(self.broken),
            "attempts": len(graded),
            "errors_replaced": self.errors,
            "out_of_tokens": sum(episode.ended_by == "context" for episode in graded),
            "replies_cut_short": sum(episode.truncated for episode in graded),
        }
        if any(episode.shaping for episode in graded):
            figures["shaping"] = sum(episode.shaping for episode in graded) / len(graded)
        if self.stage.forks:
            figures["forked_attempts"] = len(self.forked)
            figures["forked_passes"] = sum(episode.outcome == "pass" for episode in self.forked)
        return figures

    @property
    def learnt(self) -> bool:
        return self.stage.until is not None and self.figures()["passed"] >= self.stage.until

    def give_up(self, step: int, trained: bool) -> Entry:
        """The log's last line, when the refills are spent. It raises unless there is a `trained` model to keep."""
        stage = self.stage
        drawn = len(self.groups)
        broken = self.broken
        unsound = {e.task for e in self.played if not (e.error or e.trainable)}
        if broken and (2 * len(broken) > drawn or not stage.rewarded):
            cause = next(episode.error.message for episode in broken[0] if episode.error)
            raise AttemptError(
                f"at step {step}, {len(broken)} of {drawn} groups had attempts that stayed in error ({cause}). "
                "Mend that, and the same command resumes"
            )
        if trained and self.learnt:
            return self.figures() | learnt(stage)
        reason = (
            f"the pool has no contrast: at step {step}, {len(self.usable)} of {drawn} groups had both a pass and a "
            f"failure, and a step needs {stage.groups}; {self.figures()['passed']:.0%} of the attempts passed"
        )
        cut = self.figures()["replies_cut_short"] + self.figures()["out_of_tokens"]
        if cut:
            reason += f", and max_tokens or max_sequence cut short {cut}"
        if unsound:
            reason += f"; {len(unsound)} tasks were left out, as a known cheat passes them or they did not replay"
        if not trained:
            raise NothingToLearn(f"{reason}. Pick tasks with `forkyard select`, add a warm start, or raise max_refills")
        return self.figures() | {"stopped": reason}
