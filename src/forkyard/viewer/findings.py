"""How a run's attempts failed, and which attempts failed in each way. It reads the summaries of the tasks."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from forkyard.core.episodes import describe_change, describe_failure
from forkyard.reporting.causes import heading
from forkyard.rollout.store import Store
from forkyard.scores.causes import Causes, TaskCauses, read_causes
from forkyard.scores.task_totals import TaskTotals, difference_key
from forkyard.scores.totals import TaskResult

MOST_READ = 2000  # episodes of tasks that have no summary yet, for one page
Attempts = dict[str, list[int]]  # by task


class Symptom(NamedTuple):
    """A difference in the rows or a failed check."""

    filter: str
    key: str
    title: str
    attempts: Attempts

    @property
    def episodes(self) -> int:
        return sum(map(len, self.attempts.values()))


class RunFindings(NamedTuple):
    causes: Causes
    symptoms: list[Symptom]  # the commonest first
    unread: int  # failed attempts that the symptoms leave out
    by_task: dict[str, list[Symptom]]

    def why(self, store: Store, task: str, attempt: int) -> str:
        """An attempt's causes or, until it is explained, its symptoms."""
        causes = [heading(one) for found in store.explained(task, attempt) for one in found.mistakes]
        return "; ".join(causes or [one.title for one in self.by_task.get(task, ()) if attempt in one.attempts[task]])


def findings(store: Store, tasks: Sequence[TaskResult]) -> RunFindings:
    failing = [task for task in tasks if task.failed]
    if not failing:
        return RunFindings(Causes(), [], 0, {})
    outcomes = {task.id: Counter({"pass": task.passed, "fail": task.failed}) for task in tasks}
    titles, attempts = dict[tuple[str, str], str](), defaultdict[tuple[str, str], Attempts](dict)
    read = unread = 0
    for task in failing:
        totals = TaskTotals.kept(store, task.id)
        if totals is None:
            failed = [n for n, outcome in store.outcomes(task.id).items() if outcome == "fail"][: MOST_READ - read]
            totals = TaskTotals.of(store.get(task.id, attempt) for attempt in failed)
            read, unread = read + len(failed), unread + task.failed - len(failed)
        for _, kind in totals.differences.values():
            titles["difference", difference_key(*kind)] = describe_change(*kind)
        for check in totals.checks:
            titles["check", check] = describe_failure(*check.split(": ", 1))
        for name, by_key in totals.failures.items():
            for key, numbers in by_key.items():
                attempts[name, key][task.id] = numbers
    symptoms = [Symptom(*key, title, attempts[key]) for key, title in titles.items()]
    symptoms.sort(key=lambda one: -one.episodes)
    by_task = defaultdict[str, list[Symptom]](list)
    for symptom in symptoms:
        for id in symptom.attempts:
            by_task[id].append(symptom)
    return RunFindings(read_causes(store, outcomes), symptoms, unread, by_task)


def with_cause(store: Store, found: RunFindings, key: str) -> Attempts:
    tasks = next((list(cause.by_task) for cause in found.causes.causes if cause.key == key), [])
    return {task: own.causes[key].attempts for task, own in TaskCauses.read(store, tasks) if key in own.causes}
