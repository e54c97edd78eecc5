"""`skills`: induce, merge, validate and write a bank from each origin, then measure it on the test split.

With reshaped trials, both banks get equally many rollouts, not counting those of `reshape`'s other candidates.
"""

from collections.abc import Mapping
from pathlib import Path

from forkyard.core.errors import BadInput
from forkyard.core.protocols import Progress, no_progress
from forkyard.experiment.change import Change
from forkyard.experiment.experiment import Experiment
from forkyard.experiment.opening import open_experiment, plan_of, require_as_stored
from forkyard.experiment.splits import FEWEST, split_tasks
from forkyard.improve.skills.improver import SkillsImprover
from forkyard.improve.skills.records import Bank, Method, Origin, Study
from forkyard.improve.skills.sources import Place, accepted_trials, gather
from forkyard.layers.files import write_layers
from forkyard.models.embeddings import Embedder
from forkyard.models.prices import Price
from forkyard.models.settings import ModelSettings
from forkyard.rollout.manifest import Plan
from forkyard.rollout.store import read_run

FILE, CONTROL = "skills.yaml", "skills-bare.yaml"


async def skills(
    run: str | Path,
    out: str | Path,
    *,
    reshaped: str | Path | None = None,
    designer: ModelSettings | None = None,
    method: Method | None = None,
    max_cost: float | None = None,
    price: Price | None = None,
    base_url: str | None = None,
    progress: Progress = no_progress,
) -> Study:
    """The agent, its model and the world are those of `run`. The same `out` resumes."""
    with read_run(Path(run)) as store:
        folder, manifest = store.folder, store.manifest
    method, plan = method or Method(), plan_of(manifest, max_cost, price, base_url)
    designer = designer or (plan.model and ModelSettings(name=plan.model.name))
    if not designer:
        raise BadInput(f"{folder} was played with no model, so give --designer-model to induce the skills")
    async with open_experiment(plan.model_copy(update={"k": method.k}), Path(out), progress) as experiment:
        require_as_stored(experiment, manifest)
        places: dict[Origin, Mapping[str, Place]] = {"bare": {task.id: (folder, task.id) for task in experiment.tasks}}
        if reshaped:
            places["reshaped"] = accepted_trials(experiment, Path(reshaped))
        return await _study(experiment, method, designer, places, test=True)


async def skills_of_round(
    plan: Plan, reshaped: Path, out: Path, designer: ModelSettings, method: Method, progress: Progress
) -> Study:
    """From the accepted trials alone. The test split is left unplayed."""
    async with open_experiment(plan.model_copy(update={"k": method.k}), out, progress) as experiment:
        places: dict[Origin, Mapping[str, Place]] = {"reshaped": accepted_trials(experiment, reshaped)}
        return await _study(experiment, method, designer, places, test=False)


async def _study(
    experiment: Experiment,
    method: Method,
    designer: ModelSettings,
    places: Mapping[Origin, Mapping[str, Place]],
    test: bool,
) -> Study:
    experiment.baseline = Change(name="none")
    experiment.splits = split_tasks(experiment.world, experiment.tasks, keep_for_training=places.get("reshaped", {}))
    teaching, aside, tests = experiment.splits
    if not teaching:
        lack = f"{FEWEST} training tasks must be set aside and another must teach, and there are only {len(aside)}"
        return Study(stopped=lack)
    await experiment.add_designer(designer)
    improver, banks, unmeasured = SkillsImprover(method), dict[Origin, Bank](), None
    with experiment.within_budget():
        async with Embedder(method.embedder) as embedder:
            await embedder.embed([aside[0].query])  # one that does not work says so before anything is paid for
            for origin, source in gather(teaching, places).items():
                banks[origin] = await improver.induce(experiment, origin, source, embedder)
                file = experiment.folder / (CONTROL if origin == "bare" and len(places) > 1 else FILE)
                banks[origin] = _write(await improver.validate(experiment, banks[origin], embedder), method, file)
        for bank in [bank for bank in banks.values() if bank.file and test]:
            if tests:
                gain = await experiment.test(method.change(bank.kept, tests))
                banks[bank.origin] = bank.model_copy(update={"test": gain})
            else:
                unmeasured = "the world has no test split, so no bank was measured as a whole"
    return Study(
        set_aside=tuple(task.id for task in aside),
        banks=tuple(banks.values()),
        stopped=experiment.stopped or unmeasured,
        cost=experiment.cost,
        complete=experiment.complete,
    )


def _write(bank: Bank, method: Method, file: Path) -> Bank:
    if bank.kept:
        write_layers(file, [method.layer(bank.kept)])
        return bank.model_copy(update={"file": str(file)})
    file.unlink(missing_ok=True)  # left by other settings
    lacks = [
        (bank.tasks, "no task that teaches has rollouts from every origin"),
        (bank.contrasts, "no task that teaches has both a win and a loss; more attempts at each may give some"),
        (len(bank.induced), "the designer wrote no skill that could be read"),
        (0, "no skill was shown to help on the set-aside tasks"),
    ]
    return bank.model_copy(update={"reason": next(reason for number, reason in lacks if not number)})
