from forkyard.agents.registry import load_agent


def test_two_agent_files_of_one_name_are_two_agents(tmp_path):
    for name in ("old", "new"):
        (tmp_path / name).mkdir()
        code = f"class Agent:\n    name = {name!r}\n    async def run(self, env, model, prefix): ...\n"
        (tmp_path / name / "twin_agent.py").write_text(code)
    names = ["old", "new", "old"]
    assert [load_agent(f"python:{tmp_path / name}/twin_agent.py:Agent", [])[0].name for name in names] == names
