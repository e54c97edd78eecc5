"""`stress`: the same tasks under each disturbance, paired with the bare world."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from forkyard.agents.harness.host import has_own_tools
from forkyard.analysis.disturbances import DISTURBANCES
from forkyard.core.errors import BadInput
from forkyard.core.messages import ToolCall
from forkyard.core.protocols import Progress, no_progress
from forkyard.core.records import Record, Versioned, rare, suggest
from forkyard.experiment.change import Change
from forkyard.experiment.experiment import Experiment
from forkyard.experiment.fairness import Answer, find_answer, solve
from forkyard.experiment.opening import open_experiment
from forkyard.experiment.run import Run
from forkyard.files.records import read_record, write_record
from forkyard.layers.files import Spec, build
from forkyard.rollout.config import RolloutConfig
from forkyard.rollout.manifest import Plan
from forkyard.rollout.schedule import each
from forkyard.scores.comparison import pairing_of
from forkyard.scores.regression import Attempts, Paired, reasons
from forkyard.scores.reliability import Report, report
from forkyard.scores.statistics import Interval

BARE, FILE = "bare", "stress.json"
_THE_REST = "the rest"


class StressRow(Record):
    disturbance: str
    strength: str
    run: str
    pass_at_1: float
    change: float
    interval: Interval
    bounds: Interval | None = None  # of the change, where attempts lack a verdict
    unavoidable: float | None  # the share of attempts that the solution itself loses under it
    fragile: bool  # the whole interval is below what that explains or, if it explains nothing, it is a regression
    points_at: str  # the usual cause of such a loss, which nothing has checked in this agent
    passed: int = 0  # attempts, as are the next two; older tables have no counts
    graded: int = 0
    errors: int = 0
    reason: str = rare("")  # why it is fragile, where the interval does not show that


class Stress(Versioned):
    pass_at_1: float | None  # of the bare world
    rows: tuple[StressRow, ...]  # the greatest loss first
    skipped: dict[str, str]
    complete: bool
    passed: int = 0  # attempts in the bare world, as are the next two
    graded: int = 0
    errors: int = 0
    error: str | None = None  # the commonest cause of those
    unfinished: tuple[str, ...] = ()  # disturbances that were asked for, and still lack verdicts
    can_tell: bool = True  # the bare world has so many passes that to lose them all would be beyond chance
    cost: float | None = None


async def stress(plan: Plan, out: str | Path, only: Sequence[str] = (), progress: Progress = no_progress) -> Stress:
    """Each disturbance is an ordinary run in a subfolder of `out`, with the seeds of the bare one.

    The table keeps what earlier commands measured in the same `out`.
    """
    for name in only:
        if name not in DISTURBANCES:
            known = ", ".join(DISTURBANCES)
            raise BadInput(f"no disturbance is called {name!r}{suggest(name, DISTURBANCES)}; there are {known}")
    file = Path(out, FILE)
    async with open_experiment(plan, Path(out), progress) as experiment:
        table = _Table.of(read_record(file, Stress, "stress table")) if file.exists() else _Table()
        names = list(dict.fromkeys(only or DISTURBANCES))
        table.unfinished.update(names)
        with experiment.within_budget():
            async with experiment.open_run(BARE):  # once that has not refused the folder
                table.save(experiment)
            if experiment.reports[await experiment.run(BARE)].pass_at_1 is not None:
                survey = await _survey(experiment, plan)
                for name in names:
                    table.save(experiment)
                    await _disturb(experiment, survey, name, table)
        if experiment.stopped:
            table.skipped[_THE_REST] = experiment.stopped
        return table.save(experiment)


@dataclass
class _Table:
    rows: dict[tuple[str, str], StressRow] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    unfinished: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, earlier: Stress) -> Self:
        return cls(
            {(row.disturbance, row.strength): row for row in earlier.rows},
            {name: why for name, why in earlier.skipped.items() if name != _THE_REST},
            {*earlier.unfinished, *(row.disturbance for row in earlier.rows if row.bounds)},
        )

    def save(self, experiment: Experiment) -> Stress:
        """As it stands, so that the viewer can follow it and a killed command loses no row."""
        bare = report(experiment.folder / BARE)
        result = Stress(
            pass_at_1=bare.pass_at_1,
            rows=tuple(sorted(self.rows.values(), key=lambda row: row.change)),
            skipped=self.skipped,
            complete=bare.complete and not self.unfinished,
            passed=bare.passed,
            graded=bare.passed + bare.failed,
            errors=bare.errors,
            error=bare.error_causes[0].what if bare.error_causes else None,
            unfinished=tuple(name for name in DISTURBANCES if name in self.unfinished),
            can_tell=_would_show_total_loss(bare),
            cost=experiment.cost,
        )
        write_record(experiment.folder / FILE, result)
        return result


def _would_show_total_loss(bare: Report) -> bool:
    graded = [task for task in bare.tasks if task.graded]
    lost = [Paired(t.id, Attempts(t.graded, t.failed), Attempts(t.graded, t.graded)) for t in graded]
    return bool(lost and reasons(lost))


_LACKING = {
    "": "no task has a pass, or a solution with its look-ups, to count calls by",
    "writes": "no solution changes a row",
    "shell": "the world has no terminal",
    "user": "it needs --user-model",
}


@dataclass
class _Survey:
    """What the solutions show of the world."""

    answers: dict[str, Answer]  # those that pass in the bare world
    writes: set[str]
    has: set[str]

    def strengths(self, name: str) -> dict[str, list[Spec]]:
        if name == "budget" and self.answers:
            lengths = {id: len(answer.calls) for id, answer in self.answers.items()}
            tasks = {n: [id for id in lengths if lengths[id] == n] for n in sorted(set(lengths.values()))}
            return {
                f"+{spare}": [{"budget": {"calls": n + spare, "tasks": ids}} for n, ids in tasks.items()]
                for spare in (2, 0)
            }
        disturbance = DISTURBANCES[name]
        aim = {"tools": sorted(self.writes)} if disturbance.needs == "writes" else {}
        return {
            strength: [{kind: settings | aim for kind, settings in spec.items()}]
            for strength, spec in disturbance.strengths.items()
            if disturbance.needs in self.has
        }


async def _survey(experiment: Experiment, given: Plan) -> _Survey:
    survey = _Survey({}, set(), {"", "user"} if given.user_model or experiment.plan.user_model else {""})
    async with experiment.open_run(BARE) as run:
        for task in run.tasks:
            passes = (attempt for attempt, outcome in run.store.outcomes(task.id).items() if outcome == "pass")
            episode = run.store.find(task.id, 0)
            if episode and [tool.name for tool in episode.tools] == ["shell"]:
                survey.has.add("shell")
            if not (episode and episode.verdict):
                continue
            answer = await find_answer(run.world, task, [run.store.get(task.id, n) for n in passes])
            if not answer:
                continue
            solved = await solve(run.world, task, 0, run.config, answer)
            if solved.outcome != "pass":
                continue
            if not answer.blind:
                survey.answers[task.id] = answer
            writers = (exchange.action for exchange in solved.exchanges if exchange.changes)
            survey.writes.update(call.name for call in writers if isinstance(call, ToolCall))
    if survey.writes:
        survey.has.add("writes")
    return survey


async def _disturb(experiment: Experiment, survey: _Survey, name: str, table: _Table) -> None:
    """Adds to the table as it goes, so that it holds all that the budget allowed."""
    strengths, is_finished = survey.strengths(name), True
    table.skipped = {key: why for key, why in table.skipped.items() if key.partition("-")[0] != name}
    if not strengths:
        table.skipped[name] = _LACKING[DISTURBANCES[name].needs]
    kinds = [build(spec)[1] for layers in strengths.values() for spec in layers]
    if has_own_tools(experiment.prepared.agent) and not all(kind.only_text for kind in kinds):
        table.skipped[name], strengths = "an application runs its own tools", {}
    for strength, layers in strengths.items():
        change = Change(layers=tuple(layers), name=f"{name}-{strength.rstrip('%')}")
        played = experiment.reports[await experiment.run(change.name, change)]
        if played.pass_at_1 is None:
            table.skipped[change.name] = played.error_causes[0].what
        else:
            table.rows[name, strength] = await _row(experiment, survey, name, strength, change)
        is_finished &= played.complete and experiment.reports[experiment.folder / BARE].complete
    if is_finished:
        table.unfinished.remove(name)


async def _row(experiment: Experiment, survey: _Survey, name: str, strength: str, change: Change) -> StressRow:
    disturbance, folder, lost = DISTURBANCES[name], experiment.folder / change.name, None
    if disturbance.needs != "shell":  # setting a terminal right takes steps that the solution lacks
        async with experiment.open_run(change.name, change) as run:
            lost = await _unavoidable(run, run.config, survey.answers)
    paired = pairing_of(experiment.folder / BARE, folder)
    (_, passed), (_, graded) = paired.passed or (0, 0), paired.graded or (0, 0)
    fragile = paired.interval[1] < -lost * paired.before if lost else paired.regression
    return StressRow(
        disturbance=name,
        strength=strength,
        run=str(folder),
        pass_at_1=paired.after,
        change=paired.change,
        interval=paired.interval,
        bounds=paired.bounds,
        unavoidable=lost,
        fragile=fragile,
        points_at=disturbance.points_at,
        passed=passed,
        graded=graded,
        errors=experiment.reports[folder].errors,
        reason=paired.reasons[0].message if fragile and paired.interval[1] >= 0 else "",
    )


async def _unavoidable(run: Run, config: RolloutConfig, answers: dict[str, Answer]) -> float | None:
    outcomes: list[str] = []
    tasks = {task.id: task for task in run.tasks}

    async def one(job: tuple[str, int]) -> None:
        passed = run.store.outcomes(job[0]).get(job[1]) == "pass"
        outcomes.append(
            "pass" if passed else (await solve(run.world, tasks[job[0]], job[1], config, answers[job[0]])).outcome
        )

    await each(((id, attempt) for id in answers for attempt in range(run.plan.k)), one, run.plan.concurrency)
    return outcomes.count("fail") / len(outcomes) if outcomes else None
