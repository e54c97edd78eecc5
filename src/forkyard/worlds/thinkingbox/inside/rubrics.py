"""Weighted rubrics and the other graders that tests may import."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from pydantic import BaseModel, Field

from .chat import TestContext
from .judging import Judge


class RubricConfig(BaseModel):
    criterion: str
    weight: float = Field(ge=0)
    is_penalty: bool = False
    penalty_type: Literal["deduction", "multiplicative"] = "deduction"


class RubricScore(RubricConfig):
    rating: int
    score: float


class EvaluationResult(BaseModel):
    scores: list[RubricScore]
    reward: float
    passed: bool
    global_threshold: float
    message: str

    def assert_passed(self) -> float:
        if not self.passed:
            raise AssertionError(self.message)
        return self.reward


@dataclass
class RubricJudge:
    judge: Judge
    x: TestContext
    reward_fn: Callable[[list[RubricScore]], float] | None = None
    max_workers: int = 1  # accepted, but the questions are asked in turn

    Config: ClassVar[type[RubricConfig]] = RubricConfig

    def evaluate(
        self,
        response: str,
        rubrics: Sequence[RubricConfig],
        *,
        global_threshold: float = 0.7,
        throw_on_failure: bool = False,
    ) -> EvaluationResult:
        if not response.strip() or not rubrics:
            raise ValueError("there must be a response and at least one rubric")
        scores = []
        for rubric in rubrics:
            rating = int(self.judge.text_yesno(response, f"Is this true of the text? {rubric.criterion}"))
            scores.append(RubricScore(**rubric.model_dump(), rating=rating, score=rubric.weight * rating))
        reward = _clamp(float((self.reward_fn or _reward)(scores)))
        self.x.metadata.update(rubric_reward=reward, rubric_scores=[score.model_dump() for score in scores])
        against = "; ".join(score.criterion for score in scores if bool(score.rating) == score.is_penalty)
        result = EvaluationResult(
            scores=scores,
            reward=reward,
            passed=reward >= global_threshold,
            global_threshold=global_threshold,
            message=f"the rubrics give {reward:.2f} of the {global_threshold:g} needed. Lost: {against or 'none'}",
        )
        if throw_on_failure:
            result.assert_passed()
        return result


def _reward(scores: list[RubricScore]) -> float:
    possible = sum(score.weight for score in scores if not score.is_penalty)
    if not possible:
        return 0
    factors = [score for score in scores if score.is_penalty and score.penalty_type == "multiplicative"]
    earned = sum(-score.score if score.is_penalty else score.score for score in scores if score not in factors)
    return _clamp(earned / possible) * math.prod(1 - score.score for score in factors)


def _clamp(value: float) -> float:
    return min(1.0, max(0.0, value))


@dataclass
class GeneratedAnswerEvaluator:
    judge: Judge
    x: TestContext
    fail_on_mismatch: bool = True
    rubrics_threshold: float = 0.7
    max_workers: int = 2

    def evaluate(
        self,
        reference: str,
        ref_doc: str | None = None,
        ref_loc: str | None = None,
        fail_on_mismatch: bool | None = None,
        rubrics_threshold: float | None = None,
    ) -> bool:
        """Whether the final reply agrees with the reference. Asserts that it is also well presented."""
        record = {"question": self.x.query(), "reference": reference, "answer": self.x.response}
        text = json.dumps(record, ensure_ascii=False, indent=1)
        agreement = "The answer gives the facts of the reference, and contradicts none of them."
        criteria = [f"The answer cites {source}." for source in (ref_doc, ref_loc) if source]
        criteria += ["The answer is easy to follow.", "The answer has no needless words."]
        rubrics = [RubricConfig(criterion=criterion, weight=1) for criterion in criteria]
        strict = self.fail_on_mismatch if fail_on_mismatch is None else fail_on_mismatch
        if not strict:
            rubrics.insert(0, RubricConfig(criterion=agreement, weight=len(criteria)))
        elif not self.judge.text_yesno(text, f"Is this true of the text? {agreement}"):
            raise AssertionError(f"the answer does not agree with the reference: {reference}")
        threshold = self.rubrics_threshold if rubrics_threshold is None else rubrics_threshold
        judge = RubricJudge(self.judge, self.x)
        result = judge.evaluate(text, rubrics, global_threshold=threshold, throw_on_failure=True)
        return strict or bool(result.scores[0].rating)


def average_reward(rewards: Mapping[str, float], weights: Mapping[str, float] | None = None) -> float:
    shares = {name: weights[name] if weights else 1 for name in rewards if not weights or name in weights}
    return sum(rewards[name] * share for name, share in shares.items()) / sum(shares.values()) if shares else 0.0


def match_score(result: Any, expected: Any, partial: bool = False, is_critical: bool = False) -> float:
    if type(result) is not type(expected) or (partial and not isinstance(expected, dict)):
        raise ValueError(f"{type(result).__name__} cannot be matched against {type(expected).__name__} in this way")
    matches = [item in result.items() for item in expected.items()] if partial else [result == expected]
    if is_critical and not all(matches):
        raise AssertionError(f"{result!r} should match {expected!r}")
    return sum(matches) / len(matches)
