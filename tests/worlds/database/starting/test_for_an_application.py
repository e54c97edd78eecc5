"""`init --app`. The scripted model tests plumbing, nothing more."""

import shlex
import sqlite3
from contextlib import closing

import pytest
import yaml
from support import call, forkyard


def next_commands(shown):
    return [shlex.split(line)[1:] for line in shown.splitlines() if line.startswith("  forkyard")]


def shop_model(request):
    replies = [call("find_orders", email="ada@example.com"), call("cancel_order", order_id=7), "Refunded 49.90."]
    return replies[sum(message["role"] == "tool" for message in request["messages"])]


@pytest.mark.slow
def test_the_tiny_application_works_and_its_episode_can_be_accepted(tmp_path, endpoint):
    checking, playing = next_commands(forkyard("init", "my shop", "--app", "desk:answer", cwd=tmp_path).stdout)
    assert "2 tasks, 0 problems" in forkyard(*checking, cwd=tmp_path).stdout
    endpoint.respond, tasks = shop_model, tmp_path / "my shop/tasks.yaml"
    options = "--base-url", endpoint.url, "--task", "cancel-pending", "--out", "run", "--min-pass", 1
    forkyard(*playing, *options, cwd=tmp_path)
    tasks.write_text(tasks.read_text().replace("'cancelled'", "'shipped'"))
    forkyard("accept", "run", "--task", "cancel-pending", cwd=tmp_path)
    assert yaml.safe_load(tasks.read_text())[0]["result"] == (
        "insert into outbox (recipient, kind, body, queued_at) values "
        "('ada@example.com', 'cancellation', 'Order 7 is cancelled.', current_timestamp);\n"
        "update orders set status = 'cancelled' where id = 7;\n"
    )


@pytest.fixture
def project(tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as db:
        db.executescript("""create table "order" (id integer primary key, status text, code text unique);
                            insert into "order" values (1, 'open', 'a'), (2, 'won''t', 'b')""")
    (tmp_path / "support").mkdir()
    (tmp_path / "support/chat.py").write_text("raise SystemExit('init must not import this')")
    return tmp_path


@pytest.mark.parametrize("app", ["app:support.chat:reply", "app.yaml"])
def test_a_world_for_an_existing_application(project, app):
    checking, playing = next_commands(forkyard("init", "w", "--database", "shop.db", "--app", app, cwd=project).stdout)
    assert sorted(path.name for path in (project / "w").iterdir()) == ["database.db", "tasks.yaml", "world.yaml"]
    result = yaml.safe_load((project / "w/tasks.yaml").read_text())[1]["result"]
    assert result == """update "order" set status = 'won''t' where id = 1;"""
    assert "2 tasks, 0 problems" in forkyard(*checking, cwd=project).stdout
    if app == "app.yaml":
        assert "give `run` and `route`" in forkyard(*playing, "--dry-run", cwd=project, status=2).stderr
        blank = (project / app).read_text()
        (project / app).write_text(blank.replace("# run: ", "run: ").replace("# route: ", "route: "))
    forkyard(*playing, "--dry-run", cwd=project)


def test_the_suggested_run_leaves_the_held_out_tasks_unplayed(project):
    shown = forkyard("init", "w", "--database", "shop.db", "--app", "support.chat:reply", cwd=project).stdout
    assert "Replace the drafts in w/tasks.yaml" in shown
    with (project / "w/tasks.yaml").open("a") as tasks:
        tasks.write("- {id: held-out, query: Hello, solution: [], split: test}\n")
    planned = forkyard(*next_commands(shown)[1], "--dry-run", "--json", cwd=project).stdout
    assert "count" in planned and "held-out" not in planned


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--database shop.db --app support.caht:reply", "there is no support.caht"),
        ("--database shop.db --app 'node server.js'", "app.yaml for any other program"),
        ("--database none.db --app app.yaml", "none.db"),
        ("--app support.chat:reply", "needs --database"),
        ("--app tools:reply", "cannot be called"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(project, arguments, cause):
    assert cause in " ".join(forkyard("init", "w", *shlex.split(arguments), cwd=project, status=2).stderr.split())
    assert sorted(path.name for path in project.iterdir()) == ["shop.db", "support"]
