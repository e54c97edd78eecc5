"""The page of an interface. Its file may have been edited, so it is held against the versions that were played."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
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
from forkyard.viewer.agent_folder import given_there, path_for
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
    fault: str | None  # that `--verify` last found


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
    manifests = folders.manifests(folder)
    plans = {run: manifest.plan for run, manifest in manifests.items()}
    played = list(_interfaces(plans.values()))
    is_approved = bool(layer and layer.approved == layer.content)  # which takes running its experiments again
    measured = {one.content for one in played if result and one.version == result.kept}
    tested = [rule for one in played for rule in one.rules]
    verified = _verified(folders, folder, layer) if layer else ()
    broken = [one for one in verified if one.fault]
    faults = [one.fault for one in verified[bool(layer and layer.forms) :]]  # the list of commands comes first
    rules = []
    for rule, fault in zip_longest(layer.rules if layer else (), faults):
        holds = not fault and bool(is_approved or verified or rule in tested)
        rules.append(RuleView(rule, [_evidence(rule, one) for one in rule.evidence], holds, fault))
    bare = min(plans, key=lambda run: len(plans[run].layers), default=None)
    advice = []
    if bare:
        run = manifests[bare]
        named = path_for(run, folders.name(file)) if file else None
        advice = given_there(run, _advice(path_for(run, bare), run.plan, named, is_approved, broken))
    return {
        "interface": layer,
        "rules": rules,
        "approved": is_approved,
        "broken": broken,
        "lost": bool(result and result.file and not layer),
        "stale": bool(layer and result and layer.content not in measured),
        "blocks": improving.alignment(result, rules=False) if result else [],
        "advice": advice,
    }


def _verified(folders: Folders, folder: Path, layer: Interface) -> Sequence[records.Verified]:
    """Empty unless it is of the interface as that now stands."""
    file = folders.file(folder, records.VERIFIED)
    latest = read_record(file, records.LatestVerification, "verification") if file else None
    return latest.rules if latest and latest.content == layer.content else ()


def _interfaces(plans: Iterable[Plan]) -> Iterator[Interface]:
    for plan in plans:
        layers = (build(spec)[1] for spec in plan.layers if "interface" in spec)
        yield from (layer for layer in layers if isinstance(layer, Interface))


def _advice(
    bare: str, plan: Plan, file: str | None, is_approved: bool, broken: Sequence[records.Verified]
) -> Iterator[Advice]:
    if not file:
        yield "Find what else makes the agent fail. This calls no model.", command("explain", bare)
        return
    if broken:
        why = "Mend or remove what does not hold, and then run the experiments again. This calls no model."
        yield why, command("align", *world_of(plan), "--verify", file)
        yield playing(plan, "Or find the world's rules afresh.", "align", *players(plan, bare), "-k", plan.k)
        return
    if not is_approved:
        why = "Once you have read the rules, run their experiments again and approve them. This calls no model."
        yield why, command("align", *world_of(plan), "--verify", file, "--approve")
    words = "eval", "--layer", file, *players(plan, bare), "-k", plan.k
    yield playing(plan, "Play the agent with this interface.", *words)
