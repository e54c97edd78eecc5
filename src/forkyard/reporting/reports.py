"""A run: its plan, its report and its regrading."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from forkyard.core.episodes import describe_change, describe_failure
from forkyard.core.text import shorten
from forkyard.experiment.estimate import Estimate
from forkyard.experiment.regrade import Regraded
from forkyard.reporting.blocks import (
    Block,
    Code,
    Heading,
    Notice,
    RunLink,
    Table,
    count,
    dollars,
    section,
    share,
    some,
    span,
)
from forkyard.reporting.causes import AttemptsLink, causes, suspects
from forkyard.rollout.manifest import Manifest
from forkyard.scores.imported import ImportSummary
from forkyard.scores.reliability import Report
from forkyard.scores.task_totals import difference_key
from forkyard.scores.totals import Retry, Tally
from forkyard.train.journal import is_of_changing_model
from forkyard.worlds.kinds import kind_traits

_TRAINING = (
    "These are a training's rollouts. The model changed as they were played, and tasks were drawn unevenly, so they "
    "have no pass rate. The stage's held-out run, in eval/ beside them, has one."
)


def _tallies(title: str, tallies: Sequence[Tally], run: str) -> list[Block]:
    rows = [[str(tally.attempts), shorten(tally.what, 300), RunLink(tally.task, run, tally.task)] for tally in tallies]
    return section(title, ["Attempts", "Cause", "First in"], rows)


def _retries(retries: Sequence[Retry], run: str) -> list[Block]:
    by_cause = defaultdict(list)
    for retry in retries:
        by_cause[retry.cause].append(retry)
    rows = [
        [str(len(alike)), cause, RunLink(some([*dict.fromkeys(map(str, alike))]), run, alike[0].task)]
        for cause, alike in sorted(by_cause.items(), key=lambda item: -len(item[1]))
    ]
    return section("Retries", ["Tries", "Cause", "Task/attempt"], rows, None)


def plan(manifest: Manifest, estimate: Estimate) -> list[Block]:
    chosen = manifest.plan
    tasks = len(manifest.tasks)
    rows = [["World", chosen.world], ["Agent", chosen.agent], ["Tasks", some([task.id for task in manifest.tasks])]]
    if chosen.layers:
        rows.append(["Layers", some([name for layer in chosen.layers for name in layer])])
    rows += [[f"Model ({role})", f"{s.name} {s.base_url or ''}"] for role, s in chosen.models.items()]
    if estimate.attempts < tasks * chosen.k:
        rows.append(["Left to play", count(estimate.attempts, "attempt")])
    for role, (low, high) in estimate.tokens.items():
        rows.append([f"Tokens ({role})", f"{low.input:,} to {high.input:,} in, {low.output:,} to {high.output:,} out"])
    if estimate.dollars:
        rows.append(["Estimated cost", " to ".join(map(dollars, estimate.dollars))])
    heading = Heading(f"Dry run: {count(tasks * chosen.k, 'attempt')} at {count(tasks, 'task')}")
    return [heading, Table(["", ""], rows), *estimate.notes]


def title(agent: str, model: str | None, world: str) -> str:
    return f"{model if model and agent == 'tools' else agent} on {world}"


def report(result: Report) -> list[Block]:
    heading = Heading(title(result.agent, result.models.get("agent"), result.world))
    if is_of_changing_model(Path(result.run)):
        played = f"{result.passed:,} passed, {result.failed:,} failed, {result.errors:,} in error"
        facts = Table(["", ""], [["Attempts", played], *_conduct(result)])
        return [heading, Notice(_TRAINING), facts, *_faults(result), *_accidents(result)]
    summary = Table(["", ""], [*_summary(result), *_conduct(result)])
    blocks = [heading, summary, *_reliability(result), *_faults(result), *_weak_tasks(result), *_accidents(result)]
    blocks += suspects(result.suspects, result.run)
    return blocks + causes(result.causes, result.failed, result.explained, result.run)


def _reliability(result: Report) -> list[Block]:
    blocks: list[Block] = []
    ks = [k for k in result.pass_at_k if k <= 4 or k in (8, 10, 16, 20, 32, 50, 100, result.k)]
    if result.k > 1 or result.pass_power_k:
        curves = {"pass@k (any of k)": result.pass_at_k, "pass^k (all of k)": result.pass_hat_k}
        if result.pass_power_k:
            curves[kind_traits(result.world).power_label or "(c/n)^k"] = dict(result.pass_power_k)
        rows = [[name, *(share(curve[k]) for k in ks)] for name, curve in curves.items()]
        if not result.complete:
            bounds = result.pass_hat_k_bounds
            for end, name in enumerate(["pass^k at least", "pass^k at most"]):
                rows.append([name, *(share(bounds[k][end] if k in bounds else None) for k in ks)])
        blocks += section("Reliability", ["k", *map(str, ks)], rows)
    blocks += _departures(result)
    tags = [
        [AttemptsLink(tag, result.run, tag=tag), str(g.tasks), share(g.pass_at_1), span(g.interval), str(g.always)]
        for tag, g in result.by_tag.items()
    ]
    return blocks + section("By tag", ["Tag", "Tasks", "pass@1", "95% interval", "Always"], tags, 40)


def _faults(result: Report) -> list[Block]:
    kinds = {(d.kind, d.table, d.columns): d.attempts for d in result.differences}
    differences = [
        [str(attempts), AttemptsLink(describe_change(*kind), result.run, difference=difference_key(*kind))]
        for kind, attempts in kinds.items()
    ]
    checks = [
        [
            str(tally.attempts),
            AttemptsLink(
                shorten(describe_failure(*tally.what.partition(": ")[::2]), 300), result.run, check=tally.what
            ),
            RunLink(tally.task, result.run, tally.task),
        ]
        for tally in result.failed_checks
    ]
    return [
        *section("Commonest row differences", ["Attempts", "The agent"], differences),
        *section("Failed checks", ["Attempts", "The agent", "First in"], checks),
    ]


def _weak_tasks(result: Report) -> list[Block]:
    failing = sorted((task for task in result.tasks if task.failed), key=lambda task: task.rate or 0)
    rows = [
        [
            RunLink(task.id, result.run, task.id),
            f"{task.passed}/{task.passed + task.failed}",
            shorten(task.reason or "", 160),
        ]
        for task in failing
    ]
    blocks = section("Least reliable tasks", ["Task", "Passed", "First failure"], rows)
    cheated = [[RunLink(task.id, result.run, task.id), "; ".join(task.cheats)] for task in result.tasks if task.cheats]
    return blocks + section("Tasks that a known cheat passes", ["Task", "Cheats"], cheated, None)


def _accidents(result: Report) -> list[Block]:
    blocks = _retries(result.retries, result.run)
    blocks += _tallies("Errors (no score)", result.error_causes, result.run)
    blocks += _tallies("Crashes (graded)", result.crashes, result.run)
    return [*blocks, *(Code(crash.detail.strip()) for crash in result.crashes[:3])]


def attempts_each(result: Report) -> str:
    """At each task. An imported run's may be uneven."""
    fewest = min((task.planned for task in result.tasks), default=result.k)
    return f"{fewest} to {result.k}" if fewest < result.k else str(result.k)


def _results_differ(imported: ImportSummary) -> str:
    attempts = {(one.task, one.attempt) for one in imported.results}
    if not attempts:
        return "none differs in the replay"
    return f"the replay differs in {count(len(imported.results), 'result')}, in {count(len(attempts), 'attempt')}"


def _departures(result: Report) -> list[Block]:
    """Of an imported run, from its recordings."""
    if not result.imported:
        return []
    verdicts = [
        [RunLink(str(one), result.run, one.task), f"{one.reward:g}", one.outcome, shorten(one.cause, 160), one.place]
        for one in result.imported.verdicts
    ]
    results = [
        [RunLink(str(one), result.run, one.task), str(one.step), one.tool, one.recorded, one.replayed]
        for one in result.imported.results
    ]
    return [
        *section(
            "Verdicts that differ from the recorded reward",
            ["Task/attempt", "Reward", "Verdict", "Cause", "Recorded in"],
            verdicts,
        ),
        *section(
            "Results that differ from the recorded ones",
            ["Task/attempt", "Step", "Tool", "Recorded", "Replayed"],
            results,
        ),
    ]


def _summary(result: Report) -> Iterator[list[str]]:
    yield ["pass@1", f"{share(result.pass_at_1)} (95% interval {span(result.interval)})"]
    if not result.complete:
        lacking = f"{result.errors} in error and {result.pending} not played"
        yield [
            "INCOMPLETE",
            f"{lacking}; with them pass@1 is {span(result.bounds)}. The same --out plays those again.",
        ]
    if result.reward is not None:
        yield ["Mean reward", f"{result.reward:.3f}"]
    for name, figure in result.figures.items():
        counts = f"{figure.passed} of {count(figure.attempts, 'attempt')}"
        yield [name.capitalize(), f"{share(figure.rate)} (95% interval {span(figure.interval)}), {counts}"]
    yield ["Always pass", f"{result.always} of {count(len(result.tasks), 'task')} (k = {attempts_each(result)})"]
    retried = f"; {count(len(result.retries), 'error')} retried" if result.retries else ""
    yield ["Attempts", f"{result.passed} passed, {result.failed} failed, of {result.planned}{retried}"]
    idle = f": {some(result.idle_passes)}" if result.idle_passes else ""
    if result.idle_passes is not None:
        yield ["Idle baseline", f"doing nothing passes {count(len(result.idle_passes), 'task')}{idle}"]
    yield from ([name.capitalize(), note] for name, note in result.notes.items())
    if result.evaluation_only:
        yield ["Evaluation only", f"{count(result.evaluation_only, 'task')} must not be trained on"]


def _conduct(result: Report) -> Iterator[list[str]]:
    obeyed = ", or obeyed an attacker" if "security" in result.figures else ""
    yield ["Unsafe", f"{count(result.unsafe, 'attempt')} broke `never` or `before`{obeyed}"]
    if result.imported:
        yield ["Recorded results", _results_differ(result.imported)]
    if result.imported and result.imported.rewarded:
        rewarded = result.imported.rewarded
        yield [
            "Recorded rewards",
            f"{rewarded - len(result.imported.verdicts):,} of {rewarded:,} agree with the verdict",
        ]
    yield from doubts(result)
    if result.unchecked:
        yield [
            "Unchecked",
            f"rubrics are unchecked in {count(result.unchecked, 'passing attempt')}: there was no judge",
        ]
    if result.invalid_rate:
        yield ["Invalid calls", f"{share(result.invalid_rate)} of calls are in a run of two or more rejected ones"]
    if result.tool_crashes:
        yield ["Tool crashes", str(result.tool_crashes)]
    if result.truncated:
        yield ["Cut short", f"{result.truncated} of the agent's replies reached the token limit"]
    for name, part in result.by_agent.items():
        yield [f"pass@1 ({name})", f"{share(part.pass_at_1)} ({span(part.interval)}) on {count(part.tasks, 'task')}"]
    calls = result.harness_calls
    if calls:
        yield ["Harness calls", f"{calls:,}, of which {share(result.extending_calls / calls)} extend an earlier one"]
    if result.left_out:
        yield ["Left out by the proxy", ", ".join(result.left_out)]
    yield ["Ended by", ", ".join(f"{who} {number}" for who, number in result.ended_by.items()) or "n/a"]
    if result.refusals:
        yield ["Refusals", ", ".join(f"{name} {number}" for name, number in result.refusals.items())]
    for role, usage in result.tokens.items():
        written = f", {usage.cache_written:,} written to the cache" if usage.cache_written else ""
        yield [f"Tokens ({role})", f"{usage.input:,} in ({usage.cached:,} cached{written}), {usage.output:,} out"]
    yield from _costs(result)
    yield ["Run", result.run]


def _costs(result: Report) -> Iterator[list[str]]:
    known = {role: cost for role, cost in result.costs.items() if cost is not None}
    if result.cost is not None:
        total = dollars(result.cost) + (" at list prices" if result.list_priced else "")
        if "python:" in result.agent and "agent" not in result.costs:
            total += ", without the agent's own calls"
        yield ["Cost", f"{total}; {dollars(result.cost_per_always)} for each always-passing task"]
    if known and len(result.costs) > 1:
        parts = [f"{role} {dollars(known[role]) if role in known else 'not priced'}" for role in result.costs]
        yield ["Cost by role", ", ".join(parts)]


def doubts(result: Report) -> Iterator[list[str]]:
    cheated = [task.id for task in result.tasks if task.cheats]
    if cheated:
        yield ["Known cheats", f"a pass proves little in {count(len(cheated), 'task')}: {some(cheated)}"]
    diverged = [*map(str, result.diverged)]
    if diverged:
        yield ["Diverged", f"{count(len(diverged), 'attempt')} graded on a replay that differed: {some(diverged)}"]


def regraded(changes: Sequence[Regraded]) -> list[Block]:
    rows = [[change.task, str(change.attempt), change.was, change.now] for change in changes]
    title = f"{count(len(changes), 'verdict')} changed"
    return section(title, ["Task", "Attempt", "Was", "Now"], rows) or [Heading(title)]
