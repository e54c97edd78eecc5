"""`eval`: playing every task k times into a run folder, or going on with one."""

import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path

from forkyard.core.errors import BadInput
from forkyard.core.protocols import Progress, World, no_progress
from forkyard.experiment.estimate import Estimate, estimate
from forkyard.experiment.opening import open_experiment
from forkyard.experiment.resume import refuse_another_run
from forkyard.experiment.spreading import may_spread, open_spreading_runner
from forkyard.models.registry import lacking
from forkyard.rollout.manifest import Manifest, Plan
from forkyard.rollout.store import Store

log = logging.getLogger("forkyard")


async def evaluate(
    plan: Plan,
    out: str | Path,
    progress: Progress = no_progress,
    afterwards: Callable[[World, Store], Awaitable[None]] | None = None,
) -> None:
    """Play the attempts that `out` lacks or has in error. One that passed or failed is never played again.

    `afterwards` gets the world and the run while they are still open.
    """
    if plan.executor == "ray" and lacking("ray"):
        raise BadInput(f"--executor ray needs {lacking('ray')}")
    began = time.monotonic()
    async with (
        open_experiment(plan, Path(out), progress, one_run=True) as experiment,
        experiment.open_run() as run,
        AsyncExitStack() as stack,
    ):
        if plan.executor == "ray":
            from forkyard.experiment.ray_runner import open_ray_runner

            run.runner = await stack.enter_async_context(open_ray_runner(run.world, run.plan, run.store.manifest))
        elif may_spread(run):
            run.runner = await stack.enter_async_context(open_spreading_runner(run, time.monotonic() - began))
        with experiment.within_budget():
            await run.play()
        if run.resumed:
            log.warning(
                "resumed %s: %d attempts were stored already, and %d were played now", out, run.resumed, run.played
            )
        if afterwards:
            await afterwards(run.world, run.store)


async def dry_run(plan: Plan, out: Path) -> tuple[Manifest, Estimate]:
    """Check all that can be checked without calling a model or writing anything, and estimate the cost."""
    async with open_experiment(plan, out, one_run=True) as experiment:
        plan, tasks, agent, manifest = experiment.prepared
        refuse_another_run(out, manifest, models_are_open=False)
        return manifest, await estimate(plan, experiment.world, tasks, agent, out)
