"""The `weights` improver: supervised training on passing and repaired episodes, and then GRPO.

`sft` takes batches of 4 at a rate of 2e-4, for one epoch, or up to four with fewer than 96 attempts. `grpo` takes a
step of 4 groups of 8 for every four tasks (4 to 200 steps), until 90% pass.
"""

import gc
import logging
import math
from collections.abc import AsyncIterator
from pathlib import Path

from forkyard.agents.harness.host import has_own_tools
from forkyard.core.abilities import needs_model
from forkyard.core.records import digest
from forkyard.experiment.change import Change
from forkyard.experiment.experiment import Experiment
from forkyard.files.reading import read_text
from forkyard.files.writing import write_text
from forkyard.improve.evidence import Evidence
from forkyard.improve.improver import Improver
from forkyard.layers.files import write_layers
from forkyard.models.registry import lacking
from forkyard.rollout.manifest import Plan
from forkyard.rollout.store import episodes_of, read_run
from forkyard.train.data.repairs import PLAIN_AGENTS
from forkyard.train.data.samples import samples_of
from forkyard.train.errors import NothingToLearn, TooLarge
from forkyard.train.recipes.methods import Grpo, Sft, StageEntry
from forkyard.train.recipes.recipe import Lora, Recipe
from forkyard.train.training import train_in_stages

log = logging.getLogger("forkyard")
SFT_RATE = 2e-4
_BATCH, _FEWEST_UPDATES, _MOST_EPOCHS = 4, 24, 4
_GROUPS, _FEWEST_STEPS, _MOST_STEPS = 4, 4, 200
_SHORT = 256  # tokens in an episode


class WeightsImprover(Improver):
    trains = True
    screened = False

    def estimate(self, experiment: Experiment, evidence: Evidence) -> int | str:
        obstacle = _obstacle(experiment, evidence) or _lack_of_memory(experiment)
        if obstacle:
            return obstacle
        stage = _grpo(len(experiment.splits.train))
        return stage.steps * stage.sequences_per_update + 2 * len(experiment.splits.validation) * experiment.plan.k

    async def propose(self, experiment: Experiment, evidence: Evidence) -> AsyncIterator[Change]:
        plan, run = experiment.kept.applied_to(experiment.plan), evidence.run
        assert plan.model
        with read_run(run) as store:
            is_under_other_layers = store.manifest.plan.layers != plan.layers  # as one from --from may be
        if is_under_other_layers:
            run = await experiment.run_split("learning", experiment.baseline, experiment.splits.train)
        with read_run(run) as store:  # other layers or more episodes begin another training
            folder = experiment.folder / "weights" / digest([plan.layers, plan.model.name, store.counts()])
        layers, stopped = folder.with_suffix(".yaml"), folder / "stopped.txt"
        folder.mkdir(parents=True, exist_ok=True)
        write_layers(layers, plan.layers)
        recipe = _recipe(experiment, plan, run, layers)
        finished = int(read_text(stopped)) if stopped.exists() else len(recipe.stages)
        stages = train_in_stages(recipe, experiment.world, folder, experiment.budget, experiment.progress)
        for number in range(finished):
            try:
                stage = await anext(stages)
            except TooLarge as error:
                log.warning("the weights are not trained: %s. Use `forkyard train`", error)
                return
            except NothingToLearn as error:
                log.warning("training ends here: %s", error)
                write_text(stopped, str(number))  # or a resumed command would pay to find that out again
                return
            gc.collect()  # the stage's weights are in reference cycles
            if stage.steps:
                yield Change(model=plan.model.model_copy(update={"name": stage.model}))


def _obstacle(experiment: Experiment, evidence: Evidence) -> str | None:
    model, agent = experiment.plan.model, experiment.prepared.agent
    if has_own_tools(agent):
        return "it cannot train an application's model"
    if not (model and needs_model(agent)):
        return "the agent does not use a --model"
    if model.provider != "hf":
        return f"it needs the weights, as --model hf/REPO_OR_FOLDER, and {model.name} is behind a server"
    if lacking("train"):
        return f"it needs {lacking('train')}"
    has_repair = _repairs(experiment) and any(one.edits for one in evidence.explained.values())
    return None if has_repair or any(evidence.passes()) else "no training attempt passes or has a repair"


def _lack_of_memory(experiment: Experiment) -> str | None:
    """Even for short episodes, beside the starting model. Their real length is checked as the training begins."""
    from forkyard.train.memory.device import GB, Device
    from forkyard.train.memory.footprint import Footprint
    from forkyard.train.memory.shape import shape_of

    settings, device = experiment.plan.model, Device.here()
    assert settings
    network = experiment.models.weights[settings.name].batcher.model  # it has played the test split
    recipe = Recipe(world=experiment.plan.world, model=settings, stages=(StageEntry(sft=Sft()),), lora=Lora())
    footprint = Footprint(shape_of(settings.name), recipe, Sft(), device, network.get_memory_footprint())
    needed = footprint.updating(_SHORT, _SHORT, recompute=True)
    reason = f"training {settings.name} needs about {needed / GB:.1f} GB, and {device}"
    return f"{reason}; `forkyard train` can use a cluster" if needed > device.room else None


def _repairs(experiment: Experiment) -> bool:
    """In a terminal, a browser or a game, a repair only drops steps, and each replay is slow."""
    return experiment.plan.agent in PLAIN_AGENTS and not experiment.world.traits.free_form


def _grpo(tasks: int) -> Grpo:
    """About one group for each task."""
    steps = min(max(tasks // _GROUPS, _FEWEST_STEPS), _MOST_STEPS)
    return Grpo(steps=steps, groups=_GROUPS, until=0.9, window=2)


def _recipe(experiment: Experiment, plan: Plan, run: Path, layers: Path) -> Recipe:
    assert plan.model
    tasks = experiment.splits.train
    lengths = [max((len(sample.ids) for sample in samples_of(one)), default=0) for one in episodes_of(run)]
    epochs = min(math.ceil(_FEWEST_UPDATES * _BATCH / len(lengths)), _MOST_EPOCHS)
    sft = Sft(
        data=str(run), repairs=_repairs(experiment), clean=True, batch=_BATCH, epochs=epochs, learning_rate=SFT_RATE
    )
    grpo = _grpo(len(tasks)).model_copy(update={"layers": (str(layers),)})
    shared = ("world", "options", "agent", "user_model", "judge_model", "max_steps", "concurrency", "retries")
    return Recipe(
        **{name: getattr(plan, name) for name in shared},
        model=plan.model.model_copy(update={"temperature": plan.model.temperature or None}),  # GRPO must explore
        tasks=tuple(task.id for task in tasks),
        stages=(StageEntry(sft=sft), StageEntry(grpo=grpo)),
        evaluate=None,
        seed=plan.seed % 2**31,
        max_sequence=max(Recipe.model_fields["max_sequence"].default, 2 * max(lengths)),
        lora=Lora(),
        save_every=1,
    )
