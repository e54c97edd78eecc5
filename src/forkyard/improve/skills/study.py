"""`skills`: induce, merge, validate and write a bank from each origin, then measure it on the test split."""

from collections.abc import Mapping
from pathlib import Path

from forkyard.core.errors import BadInput
from forkyard.core.protocols import Progress
from forkyard.core.text import listed
from forkyard.experiment.designer import Designer
from forkyard.experiment.evaluation import prepare
from forkyard.experiment.experiment import Experiment, OutOfMoney, open_experiment
from forkyard.experiment.splits import FEWEST, divide, held_out_split
from forkyard.improve.skills.induction import induce, merge
from forkyard.improve.skills.records import Bank, Method, Origin, Study
from forkyard.improve.skills.sources import Place, accepted_trials, gather
from forkyard.improve.skills.trials import Trials
from forkyard.layers.files import write_layers
from forkyard.models.embeddings import Embedder
from forkyard.models.prices import Price
from forkyard.models.settings import ModelSettings
from forkyard.rollout.manifest import Manifest, Plan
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
    progress: Progress = lambda *_: None,
) -> Study:
    """The agent, its model and the world are those of `run`. The same `out` resumes."""
    with read_run(Path(run)) as store:
        folder, manifest = store.folder, store.manifest
    given = {key: value for key, value in {"price": price, "base_url": base_url}.items() if value}
    own = manifest.plan.model and manifest.plan.model.model_copy(update=given)
    designer = designer or (own and ModelSettings(name=own.name))
    if not designer:
        raise BadInput(f"{folder} was played with no model, so give --designer-model to induce the skills")
    async with open_experiment(
        manifest.plan.model_copy(update={"model": own, "max_cost": max_cost}), Path(out)
    ) as experiment:
        _refuse_changes(experiment, manifest)
        places: dict[Origin, Mapping[str, Place]] = {"bare": {task.id: (folder, task.id) for task in experiment.tasks}}
        if reshaped:
            places["reshaped"] = accepted_trials(experiment, Path(reshaped))
        return await _study(Trials(experiment, progress, method=method or Method()), designer, places, test=True)


async def skills_of_round(
    plan: Plan, reshaped: Path, out: Path, designer: ModelSettings, method: Method, progress: Progress
) -> Study:
    """From the accepted trials alone. The test split is left unplayed."""
    async with open_experiment(plan, out) as experiment:
        trials = Trials(experiment, progress, method=method)
        return await _study(trials, designer, {"reshaped": accepted_trials(experiment, reshaped)}, test=False)


def _refuse_changes(experiment: Experiment, stored: Manifest) -> None:
    for settings in experiment.plan.models.values():
        experiment.models.open(settings)
    now = prepare(experiment.plan, experiment.world)[3]
    revisions = now.revisions | experiment.models.revisions
    changes = list(now.model_copy(update={"revisions": revisions}).changes_from(stored))
    if changes:
        raise BadInput(listed("skills needs the world and the agent as they were in the run:", changes))


async def _study(
    trials: Trials, settings: ModelSettings, places: Mapping[Origin, Mapping[str, Place]], test: bool
) -> Study:
    experiment, banks, stopped = trials.experiment, dict[Origin, Bank](), None
    teaching, aside = divide(experiment, places.get("reshaped", {}))
    if not teaching:
        stopped = f"{FEWEST} training tasks must be set aside and another must teach, and there are only {len(aside)}"
        return Study(stopped=stopped)
    designer = await Designer.at(experiment, settings)
    tests = held_out_split(experiment.world)
    try:
        async with Embedder(trials.method.embedder) as embedder:
            await embedder.embed([aside[0].query])  # one that does not work says so before anything is paid for
            for origin, source in gather(teaching, places).items():
                banks[origin] = await merge(
                    await induce(experiment, designer, origin, source, trials.progress), embedder
                )
                file = experiment.folder / (CONTROL if origin == "bare" and len(places) > 1 else FILE)
                banks[origin] = _write(await trials.validate(banks[origin], aside, embedder), trials.method, file)
        for bank in [bank for bank in banks.values() if bank.file and test]:
            if tests:
                gain = await trials.gain("test", tests, tests, bank.kept, f"{bank.origin} skills")
                banks[bank.origin] = bank.model_copy(update={"test": gain.shift})
            else:
                stopped = "the world has no test split, so no bank was measured as a whole"
    except OutOfMoney:
        stopped, trials.complete = "the cost limit was reached", False
    return Study(
        set_aside=tuple(task.id for task in aside),
        banks=tuple(banks.values()),
        stopped=stopped,
        cost=experiment.cost,
        complete=trials.complete,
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
