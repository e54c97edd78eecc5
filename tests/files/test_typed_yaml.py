import pytest

from forkyard import BadInput
from forkyard.files.reading import MAX_TEXT_BYTES
from forkyard.files.typed_yaml import read_yaml

TOOLS = """
@tool
def book(zip: str, n: int, country: str, day: str, paid: bool, codes: list[str],
         either: int | str, free, cost: float | None):
    pass
"""


async def test_unquoted_values_take_the_type_that_their_place_needs(make_world):
    tasks = """
    - &first
      id: 007
      query: no
      says: [49.90, 2026-01-15, 1:30]
      tags: on
      split: 2026
      solution:
        - tool: book
          arguments: {zip: 01234, n: 010, country: NO, day: 2026-01-15, paid: yes, codes: [1, 1.10], either: 5,
                      free: [1, "1", 007, true, no], cost: null}
    - {<<: *first, id: 7}
    """
    first, second = (await make_world(tools=TOOLS, tasks=tasks, world="now: 2026-03-01")).tasks
    assert (first.id, first.query, first.tags, first.split, second.id) == ("007", "no", ("on",), "2026", "7")
    assert first.says == second.says == ("49.90", "2026-01-15", "1:30")
    assert first.solution[0].arguments == {
        "zip": "01234",
        "n": 10,
        "country": "NO",
        "day": "2026-01-15",
        "paid": True,
        "codes": ["1", "1.10"],
        "either": 5,
        "free": [1, "1", "007", True, "no"],
        "cost": None,
    }


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: 2\na: 3", "line 3: duplicate key 'a'"),
        ("query: Cancel order #7 please", "line 1: YAML drops #7"),
        ("é: 1\norder: #W123", "line 2: YAML drops #W123"),
        ("query: Order #123", "YAML drops #123"),
        ("query: 2 of order  #123", "YAML drops #123"),
        ("- Post it in #general today", "YAML drops #general"),
        ("addr: Apt #B", "YAML drops #B"),
        ("split: test #v2", "YAML drops #v2"),
        ("query: Order\t#-7", "YAML drops #-7"),
        ("query: Order" + " " * 50 + "#7", "YAML drops #7"),
        ("query: Cancel order\n  #7 please\nid: x", "line 1: YAML drops #7"),
        ("- id: x\r\n  query: Cancel 7,\r\n\r\n    #8 and #9", "line 2: YAML drops #8"),
        ("says:\n- order\n  #7", "line 2: YAML drops #7"),
        ("colour: #fff", "YAML drops #fff"),
        ('a: "x\u2028y"\nquery: Order #123', "YAML drops #123"),
        ("- faults:\n    rate:\xa00.2", "line 2: .*no-break space"),
        ("```yaml\na: 1\n```", "line 1: .*remove the lines with ```"),
        ("says: [$8,276.23]", r"the comma splits \$8,276"),
        ("query: Note: this", "line 1: not valid YAML.*quotes"),
        ("a:\n\tb: 1", "line 2: .*not tabs"),
        ("a: 1\n---\nb: 2", "second document"),
        ("a: !!python/object/apply:os.getcwd []", "not supported"),
        ("a: &x [*x]", "refers to no anchor"),
        ("[" * 100_000, "nested more than 64"),
        (BOMB, "past the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_doubtful_yaml_is_refused_with_its_line(tmp_path, text, message):
    (path := tmp_path / "tasks.yaml").write_text(text)
    with pytest.raises(BadInput, match=message):
        read_yaml(path)


def test_comments_are_still_comments(tmp_path):
    (path := tmp_path / "a.yaml").write_text("---\na: x # 7 of them\nb: y ## todo\n#d: 1\nc: [100,200]\n...\n")
    assert read_yaml(path) == {"a": "x", "b": "y", "c": ["100", "200"]}


def test_lines_can_be_commented_out(tmp_path):
    text = (
        "- &t\n  id: x\n  #split: test\n  says:\n  - a\n  #- b\n  tags:\n    #- c\n  query: Go\n    # why\n#- id: y\n"
    )
    (path := tmp_path / "a.yaml").write_text(text)
    assert read_yaml(path) == [{"id": "x", "says": ["a"], "tags": None, "query": "Go"}]


@pytest.mark.parametrize(
    "value", ["0.2", "-3", "1e-4", ".5", "true", "No", "null", "2026-01-15T09:00:00Z", "'a b'", "[a]"]
)
def test_a_comment_after_anything_but_bare_text_is_a_comment(tmp_path, value):
    (plain := tmp_path / "plain.yaml").write_text(f"rate: {value}\nall:\n  - {value}\n")
    (commented := tmp_path / "commented.yaml").write_text(
        f"rate: {value} #v2\nall: #1\n  - {value} #3rd try\n      #4\n"
    )
    assert read_yaml(commented) == read_yaml(plain)


def test_a_huge_file_is_refused_unread(tmp_path):
    with (path := tmp_path / "tasks.yaml").open("wb") as file:
        file.truncate(MAX_TEXT_BYTES + 1)
    with pytest.raises(BadInput, match="limit is 64 MiB"):
        read_yaml(path)


def test_joined_files_may_use_an_anchor_again_and_each_mapping_knows_its_line(tmp_path):
    (path := tmp_path / "a.yaml").write_text("- &a {x: 1}\n- {<<: *a}\n\n- &a {x: 2}\n- {<<: *a}\n")
    assert [(item["x"], item.line) for item in read_yaml(path)] == [("1", 1), ("1", 2), ("2", 4), ("2", 5)]
