"""`rerank`: the best of N attempts, as a value model picks it."""

import math
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from statistics import fmean

from forkyard.core.episodes import Episode
from forkyard.core.errors import BadInput
from forkyard.core.protocols import Progress, no_progress
from forkyard.core.records import Record
from forkyard.models.codec import Codec
from forkyard.models.registry import Models, lacking
from forkyard.models.settings import ModelSettings
from forkyard.rollout.store import read_run
from forkyard.scores.statistics import Interval, difference_interval
from forkyard.train.data.scoring import Scorer, open_scorer
from forkyard.train.value.model import ValueModelCard, read_card, record_of


class Pick(Record):
    id: str
    attempt: int  # the one with the highest score
    passed: bool
    scores: dict[int, float]  # the chance that each graded attempt passed, by the value model


class Reranking(Record):
    """Each share is a mean over the tasks, and over every way to draw `n` of a task's attempts."""

    run: str
    n: int
    picked: float
    random: float
    best: float
    interval: Interval  # of `picked` less `random`
    tasks: tuple[Pick, ...]
    trained_on: tuple[str, ...]  # left out, as are the next
    too_few: tuple[str, ...]


def best_of(n: int, scored: Sequence[tuple[float, bool]]) -> float:
    """The chance that the highest of `n` attempts, drawn from these, passed. A tie is broken at random."""
    total, below = 0.0, 0
    for _, alike in groupby(sorted(scored), key=lambda pair: pair[0]):
        outcomes = [passed for _, passed in alike]
        total += (
            (math.comb(below + len(outcomes), n) - math.comb(below, n)) / math.comb(len(scored), n) * fmean(outcomes)
        )
        below += len(outcomes)
    return total


async def rerank(
    run: str | Path, model: ModelSettings, n: int | None = None, progress: Progress = no_progress
) -> Reranking:
    """`n` is by default the run's own number of attempts. Tasks that the value model was trained on are left out."""
    if model.provider not in ("hf", "vllm", "sglang"):
        raise BadInput(f"{model.name}: give the value model's folder, as hf/DIR, vllm/DIR or sglang/DIR")
    extra = lacking("local") if model.provider == "hf" else None
    if extra:
        raise BadInput(f"{model.name} needs {extra}")
    card = read_card(Path(model.model).expanduser())
    with read_run(Path(run)) as store:
        manifest = store.manifest
        known = {task.situation for task in card.tasks}
        seen = [task.id for task in manifest.tasks if task.situation in known]
        graded = {
            task.id: [attempt for attempt, outcome in store.outcomes(task.id).items() if outcome != "error"]
            for task in manifest.tasks
            if task.situation not in known
        }
        n = n or manifest.plan.k
        if not graded:
            raise BadInput(f"{run}: the value model was trained on all of its tasks; play held-out ones")
        enough = [id for id, attempts in graded.items() if len(attempts) >= n]
        if not enough:
            raise BadInput(f"{run}: no task has {n} graded attempts; the most is {max(map(len, graded.values()))}")
        from forkyard.models.pretrained import load_codec

        picks = []
        shares = []
        async with Models(manifest.plan.retries) as models:
            codec = load_codec(model)
            scorer = open_scorer(model, models)
            for id in enough:
                episodes = [store.get(id, attempt) for attempt in graded[id]]
                odds = await _log_odds(episodes, card, codec, scorer)
                passes = [episode.outcome == "pass" for episode in episodes]
                top = odds.index(max(odds))
                scores = {e.attempt: (1 + math.tanh(odd / 2)) / 2 for e, odd in zip(episodes, odds, strict=True)}
                picks.append(Pick(id=id, attempt=episodes[top].attempt, passed=passes[top], scores=scores))
                scored = list(zip(odds, passes, strict=True))
                perfectly_scored = [(float(passed), passed) for passed in passes]
                shares.append((best_of(n, scored), best_of(1, scored), best_of(n, perfectly_scored)))
                progress("rerank", len(picks), len(enough), "")
    picked, random, best = map(fmean, zip(*shares, strict=True))
    return Reranking(
        run=str(run),
        n=n,
        picked=picked,
        random=random,
        best=best,
        interval=difference_interval([own - chance for own, chance, _ in shares]),
        tasks=tuple(picks),
        trained_on=tuple(seen),
        too_few=tuple(id for id in graded if id not in enough),
    )


async def _log_odds(episodes: Sequence[Episode], card: ValueModelCard, codec: Codec, scorer: Scorer) -> list[float]:
    """That each episode passed, by the value model. Episodes that read the same are scored once."""
    records = list(dict.fromkeys(map(record_of, episodes)))
    scored = await scorer([answer for record in records for answer in card.answers(codec, record)])
    odds = {record: yes - no for record, (yes,), (no,) in zip(records, scored[::2], scored[1::2], strict=True)}
    return [odds[record_of(episode)] for episode in episodes]
