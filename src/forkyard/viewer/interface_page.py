"""The page of an interface. Its file may have been edited, so it is held against the versions that were played."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from forkyard.files.records import read_record
from forkyard.improve.align import records
from forkyard.layers.files import build
from forkyard.layers.interface.forms import fill, quoted, split
from forkyard.layers.interface.layer import Interface
from forkyard.layers.interface.rules import Rule, RuleTest
from forkyard.reporting import improving
from forkyard.rollout.manifest import Plan
from forkyard.viewer.commands import Advice, command, players, playing, world_of
from forkyard.viewer.folders import Folders, Missing
from forkyard.viewer.overview import Page


class RuleEvidence(NamedTuple):
    task: str
    after: list[str]
    rejected: str
    accepted: list[str]
    told: str


class RuleView(NamedTuple):
    rule: Rule
    evidence: list[RuleEvidence]
    is_tested: bool  # as it now stands


def _evidence(rule: Rule, experiment: RuleTest) -> RuleEvidence:
    values = split(experiment.call, rule.any_tool)[1]
    repair = [quoted(fill(form, values)) for form in rule.repair]
    return RuleEvidence(
        experiment.task, [*map(quoted, experiment.after)], quoted(experiment.call), repair, rule.explain(values)
    )


def interface(folders: Folders, folder: Path) -> Page:
    file, stored = folders.file(folder, records.FILE), folders.file(folder, records.RESULT)
    if not (file or stored):
        raise Missing(f"{folders.name(folder)}: there is no interface here")
    layer = records.read_interface(file) if file else None
    result = read_record(stored, records.Alignment, "alignment") if stored else None
    plans = {run: manifest.plan for run, manifest in folders.manifests(folder).items()}
    played = list(_interfaces(plans.values()))
    is_approved = bool(layer and layer.approved == layer.content)  # which takes running its experiments again
    measured = {one.content for one in played if result and one.version == result.kept}
    tested = [rule for one in played for rule in one.rules]
    rules = [
        RuleView(rule, [_evidence(rule, one) for one in rule.evidence], is_approved or rule in tested)
        for rule in (layer.rules if layer else ())
    ]
    bare = min(plans, key=lambda run: len(plans[run].layers), default=None)
    return {
        "interface": layer,
        "rules": rules,
        "approved": is_approved,
        "stale": bool(layer and result and layer.content not in measured),
        "blocks": improving.alignment(result, rules=False) if result else [],
        "advice": list(_advice(bare, plans[bare], folders.name(file) if file else None, is_approved)) if bare else [],
    }


def _interfaces(plans: Iterable[Plan]) -> Iterator[Interface]:
    for plan in plans:
        layers = (build(spec)[1] for spec in plan.layers if "interface" in spec)
        yield from (layer for layer in layers if isinstance(layer, Interface))


def _advice(bare: str, plan: Plan, file: str | None, is_approved: bool) -> Iterator[Advice]:
    if not file:
        yield "Find what else makes the agent fail. This calls no model.", command("explain", bare)
        return
    if not is_approved:
        why = "Once you have read the rules, run their experiments again and approve them. This calls no model."
        yield why, command("align", *world_of(plan), "--verify", file, "--approve")
    words = "eval", "--layer", file, *players(plan, bare), "-k", plan.k
    yield playing(plan, "Play the agent with this interface.", *words)
