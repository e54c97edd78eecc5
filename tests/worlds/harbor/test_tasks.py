import codecs
import hashlib

import pytest

from forkyard import Plan, evaluate
from forkyard.analysis.checks import check
from forkyard.core.errors import BadInput, PermanentError


async def test_nested_folders_are_listed_without_a_runtime(write, load):
    write(name="set/deep/b", toml='[metadata]\nsplit = "test"\ntags = ["x"]\ndifficulty = "hard"\nauthor = 3')
    write({"instruction.md": "<!-- a canary line -->\n# canary 2\n\nFeed the canary.\n"}, name="a")
    write({"environment/inner/task.toml": ""}, name="c")
    world = await load(runtime="nowhere")
    assert not world.problems
    assert [(t.id, t.split, t.tags) for t in world.tasks] == [
        ("a", "train", ()),
        ("c", "train", ()),
        ("b", "test", ("x", "hard")),
    ]
    assert world.tasks[0].query == "Feed the canary."


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("task.toml", "[agent", "not valid TOML"),
        ("task.toml", None, "No such file"),
        ("task.toml", "environment = 3", "environment: "),
        ("task.toml", "[verifier]\ntimeout_sec = -1", "verifier.timeout_sec"),
        ("task.toml", '[environment]\nmemory = "lots"', 'like "2G"'),
        ("task.toml", "[environment]\ngpus = 1", "GPUs"),
        ("task.toml", '[environment]\nos = "windows"', "windows"),
        ("task.toml", '[[environment.mcp_servers]]\nname = "a"', "MCP servers"),
        ("task.toml", '[[steps]]\nname = "a"', "several steps"),
        ("task.toml", '[verifier]\nenvironment_mode = "separate"', "separate"),
        ("task.toml", '[verifier.env]\nKEY = "${HOME}"', "--option env=HOME"),
        ("instruction.md", " \n", "empty"),
        ("instruction.md", None, "No such file"),
        ("tests/test.sh", None, "No such file"),
        ("environment/docker-compose.yaml", "services: {}", "several containers"),
        ("environment/Dockerfile", "# nothing", "no FROM"),
        ("environment/Dockerfile", "FROM scratch", "scratch is not supported"),
        ("environment/Dockerfile", "FROM a\n\nCOPY --from=1 x y", "line 3: COPY: there is no stage 1"),
        ("environment/Dockerfile", "FROM a\nADD --from=b x y", "--from is not supported"),
        ("environment/Dockerfile", "FROM a\nCOPY ../tests /t", "../tests is not in environment/"),
        ("environment/Dockerfile", "FROM a\nADD https://example.com/x /x", "an address"),
        ("environment/Dockerfile", "FROM a\nRUNN x", "no such instruction"),
        ("environment/Dockerfile", "FROM a\nRUN <<END\nx", "ends the heredoc"),
        ("environment/Dockerfile", "FROM a\nENV A=b c", "NAME=VALUE"),
    ],
)
async def test_a_problem_names_the_task_the_file_and_the_cause(write, load, file, text, cause):
    folder = write({file: text})
    write(name="sound")
    world = await load()
    [problem] = world.problems
    assert (problem.task, [task.id for task in world.tasks]) == ("one", ["one", "sound"])
    assert problem.message.startswith(str(folder / file)) and cause in problem.message
    with pytest.raises(PermanentError):
        async with world.open(world.tasks[0], 0):
            pass


async def test_check_lists_what_is_wrong(write, load):
    for name in ("a/twin", "b/twin", "sound"):
        write(name=name)
    write(name="easy", check="true")
    write(name="unsolved", check="false")
    write(name="unbuilt", dockerfile="FROM host\nRUN echo oops; exit 3")
    problems = {problem.task: problem.message for problem in await check(await load())}
    assert problems.keys() == {"twin", "easy", "unsolved", "unbuilt"}
    assert "two folders" in problems["twin"] and "idle agent passes" in problems["easy"]
    assert "the reward is 0" in problems["unsolved"]
    assert "Dockerfile, line 2: RUN: exit status 3\noops" in problems["unbuilt"]


async def test_no_tasks_and_bad_options_are_refused(load, tmp_path):
    with pytest.raises(BadInput, match="No such file"):
        await load()
    (tmp_path / "tasks").mkdir()
    (tmp_path / "tasks" / "loop").symlink_to(".")
    with pytest.raises(BadInput, match=r"has a task\.toml"):
        await load()
    with pytest.raises(BadInput, match="did you mean 'network'"):
        await load(netwrk="all")


@pytest.mark.parametrize(
    ("file", "text", "same_situation"),
    [
        ("environment/data", "new", False),
        ("instruction.md", "Another.", False),
        ("task.toml", "[environment.env]\nA = 'b'", False),
        ("task.toml", "[verifier]\ntimeout_sec = 5", True),
        ("tests/expected", "new", True),
        ("solution/patch", "new", True),
    ],
)
async def test_hashes_cover_the_files(write, load, file, text, same_situation):
    write()
    [before] = (await load()).tasks
    digest, situation = before.digest, before.situation
    write({file: text})
    [after] = (await load()).tasks
    assert after.digest != digest == before.digest
    assert (after.situation == situation) == same_situation


async def test_only_the_tasks_that_are_played_are_hashed(write, load, monkeypatch, tmp_path):
    write({"environment/data": "a"}, name="a", dockerfile="not read")
    write({"environment/data": "b"}, name="b")
    hashed, real = [], hashlib.file_digest
    monkeypatch.setattr(hashlib, "file_digest", lambda file, kind: hashed.append(file.name) or real(file, kind))
    await evaluate(Plan(world=f"harbor:{tmp_path}/tasks", agent="idle", tasks=("b",)), tmp_path / "run")
    assert sorted(hashed) == [f"{tmp_path}/tasks/b/environment/data", f"{tmp_path}/tasks/b/tests/test.sh"]


@pytest.mark.parametrize("mark", [b"", codecs.BOM_UTF8])
async def test_files_saved_on_windows(write, load, mark):
    folder = write(
        toml="[environment.env]\nB = 'é'\n",
        dockerfile="FROM host\nWORKDIR /w\nENV A=a\nRUN echo \\\n  $A > made\n",
        check='[ -f done ] && [ "$(cat made)$B" = aé ]',
    )
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        path.write_bytes(mark + path.read_text().replace("\n", "\r\n").encode())
    assert await check(await load()) == []


async def test_a_solution_arrives_byte_for_byte(write, start, load, sh):
    files = {"a b/it's": b"$x 'q' \\n", "data.bin": bytes(range(256)) * 2000, "fix.diff": b"a\r\nEND_OF_FILE\n"}
    script = b"cat > out <<END\n$WHO\r\nEND\n"
    attempt = await start(
        {f"solution/{name}": data for name, data in files.items()}
        | {f"environment/copy/{name}": data for name, data in files.items()}
        | {"solution/solve.sh": script},
        toml="[solution.env]\nWHO = 'a b'",
    )
    [solution] = (await load()).tasks[0].solution
    await sh(attempt, solution.arguments["command"])
    assert await sh(attempt, "diff -r -x solve.sh copy /solution && tr '\\r' R < out") == "a bR"
