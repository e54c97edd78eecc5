"""What `eval` advises after failures."""

from support import forkyard


def test_only_a_run_of_held_out_tasks_warns_against_choosing_a_fix_from_it(tmp_path):
    forkyard("init", "w", cwd=tmp_path)
    (tmp_path / "w/tasks.yaml").write_text(
        "- {id: a, query: Say yes., solution: [], says: [certainly]}\n"
        "- {id: b, query: Say no., solution: [], says: [never], split: test}\n"
    )
    for split in ("train", "test"):
        advice = forkyard("eval", "w", "--agent", "idle", "--split", split, "--out", split, cwd=tmp_path).stderr
        assert f"forkyard explain {split}" in advice
        assert ("cannot be proved" in advice) == (split == "test")
