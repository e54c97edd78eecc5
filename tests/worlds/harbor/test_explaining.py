import json

from support import call, forkyard


def test_a_terminal_gets_dropped_steps_and_the_graders_reasons(write, image, tmp_path, endpoint):
    script = iter([*(call("shell", command=one) for one in ("touch done", "rm done", "echo $$")), "Done.", "No."])
    endpoint.respond = lambda request: next(script)
    model = ["--model", "openai/m", "--base-url", endpoint.url, "--concurrency", 1, "-k", 2]
    forkyard("eval", f"harbor:{write()}", "-o", f"image={image}", *model, "--out", tmp_path / "run")
    assert "This is less than other worlds give" in forkyard("explain", tmp_path / "run").stdout
    spoilt, idle = json.loads(forkyard("explain", tmp_path / "run", "--json").stdout)["episodes"]
    assert [(edit["kind"], edit["step"]) for edit in spoilt["edits"]] == [("drop", 1)]
    assert not idle["edits"] and idle["mistakes"][0]["title"].startswith("Failed the")
