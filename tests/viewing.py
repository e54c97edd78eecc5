"""Runs to look at, played by scripted models, and the real `forkyard view` on them."""

import subprocess
from contextlib import contextmanager

import warm
from support import call, solution, write_world

from forkyard import ModelSettings, Plan, evaluate
from forkyard.core.episodes import Check, Episode, Failure, Verdict
from forkyard.rollout.manifest import Manifest, TaskEntry
from forkyard.rollout.store import write_run

HOSTILE = "</pre><img src=x onerror=\"document.title='run'\"><script>document.title='run'</script>'&attempt=9#\u202e"


@contextmanager
def viewer(*arguments, cwd):
    """Gives the address of its first page."""
    command = warm.command(["view", "--port", "0", *arguments])
    with subprocess.Popen(command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[2]
        finally:
            process.terminate()
        complaints = process.communicate(timeout=30)[1]
        assert not complaints and process.returncode == 0, complaints


def episode(task, attempt, sign, agent=None):
    verdict = Verdict(checks=[Check(kind="says", subject="hello", passed=sign == "+")])
    result = {"error": Failure(message="down")} if sign == "!" else {"verdict": verdict, "ended_by": "agent"}
    return Episode(task=task, attempt=attempt, agent=agent, **result)


def write_outcomes(folder, k, **tasks):
    """Each task's attempts as + - and !. Its tag is its first letter, and two harnesses take turns."""
    entries = [TaskEntry(id=id, digest=id, situation=id, split="test", tags=[id[0]]) for id in tasks]
    with write_run(folder) as store:
        store.set_manifest(Manifest(package="0", plan=Plan(world="w", k=k), tasks=entries, world={}, prompts={}))
        for id, signs in tasks.items():
            for attempt, sign in enumerate(signs):
                store.put(episode(id, attempt, sign, ("codex", "pi")[attempt % 2]))


async def play_hostile(folder, endpoint):
    """Every text that a task, a tool, a row or a model can supply is markup."""
    insert = "insert into t (v) values ('{}')".format
    tasks = [{"id": HOSTILE, "query": HOSTILE, "tags": [HOSTILE], "says": [HOSTILE], "solution": solution(insert("x"))}]
    world = write_world(folder.with_name("world"), tasks=tasks, policy=HOSTILE)
    quoted = HOSTILE.replace("'", "''")
    replies = [call("sql", query=insert(quoted) + " returning v"), call(HOSTILE, **{HOSTILE: HOSTILE}), HOSTILE]
    endpoint.respond = lambda request: replies[sum(m["role"] == "assistant" for m in request["messages"])]
    await evaluate(
        Plan(world=str(world), model=ModelSettings(name=f"openai/{HOSTILE}", base_url=endpoint.url), k=2), folder
    )
