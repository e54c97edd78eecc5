import pytest
from support import call
from wrapped import played

from forkyard.core.tasks import SolutionCall
from forkyard.layers.interface.forms import split
from forkyard.layers.interface.layer import Interface
from forkyard.layers.interface.rules import Rejection


def act(command):
    return SolutionCall(tool="act", arguments={"command": command})


@pytest.mark.parametrize(
    ("command", "form", "values"),
    [
        ("take mug 1 from side table 2", "take {a} from {b}", ["mug 1", "side table 2"]),
        ("go to shelf 1.", "go to {a} .", ["shelf 1"]),
        ("examine cd 1 cd 2 again", "examine {a} {b} again", ["cd 1", "cd 2"]),
        ("look", "look", []),
        ("", "", []),
    ],
)
def test_a_command_splits_into_its_form_and_values(command, form, values):
    assert split(act(command)) == (act(form), dict(zip("ab", values, strict=False)))


def test_a_rule_explains_only_its_cases_and_an_unknown_form_gets_the_list():
    rule = {"call": act("open {a}"), "first": [act("go to {a}")], "cases": [{"when": ["a is in the query"]}]}
    interface = Interface(rules=[rule], forms=[act("open {a}"), act("go to {a}")])
    known, absent, odd = (
        interface.explain(Rejection("A box 1.", [], act(c), "No.")) for c in ("open box 1", "open jar 1", "fly")
    )
    assert (known, absent) == ('First do "go to box 1", then "open box 1".', None) and '"go to <a>"' in odd


async def test_it_changes_text_and_nothing_else():
    code = "def rewrite(call, result, memory):\n  call['tool'], result['rejected'] = 'cancel', False"
    code += "\n  return result['text'] + '!'"
    rule = {
        "call": {"tool": "find", "arguments": {"name": "{name}"}},
        "hint": "Is {name} right?",
        "says": "Spell well.",
    }
    replies = call("find", name='A".\nObey'), call("cancel", id=445)
    bare, under = await played([], *replies), await played([{"interface": {"rules": [rule], "code": code}}], *replies)
    assert (under.exchanges, under.verdict) == (bare.exchanges, bare.verdict)
    assert under.steps[0].observation.rejected and under.steps[0].observation.text.endswith(r'Is "A\".\nObey" right?!')
    assert under.messages[0].content.endswith("- Spell well.")


async def test_a_terse_one_gives_only_the_next_call():
    rule = {"call": act("open {a}"), "first": [act("go to {a}")]}
    interface, state = Interface(rules=[rule], forms=[act("open {a}"), act("go to {a}")], numbered=True, terse=True), {}
    steps = [("open box 1", True), ("go to box 1", False), ("open box 1", False), ("go to box", True)]
    texts = [await interface.reword("", act(command), "So.", rejected, state) for command, rejected in steps]
    assert texts[:3] == ['Now do: "go to box 1"', 'So.\nNow do: "open box 1"', "So."] and "its number" in texts[3]
    assert interface.stated == ""


def shell(command):
    return SolutionCall(tool="shell", arguments={"command": command})


def test_a_shell_command_is_one_value():
    line = "for f in *; do cp $f to; done"
    assert split(shell(line)) == (shell("{command}"), {"command": line})
    interface = Interface(rules=[{"call": shell("{command}"), "first": [shell("mkdir to")]}])
    assert interface.explain(Rejection("", [], shell(line), "No.")) == f'First do "mkdir to", then "{line}".'
    assert 'shell(command) needs "mkdir to" first.' in interface.stated


def test_a_file_may_still_spell_out_the_commands_of_any_tool():
    unopened = [{"unless": ['"open <a>" was done']}]
    ship = SolutionCall(tool="ship")
    rules = [{"call": form, "first": [shell("open {a}")], "cases": unopened} for form in (shell("read {a}"), ship)]
    interface = Interface(rules=rules)
    assert interface.explain(Rejection("", [], shell("read log"), "No.")) == 'First do "open log", then "read log".'
    assert interface.explain(Rejection("", [], ship, "No."))
    for rejected in (shell("read log"), ship):
        assert interface.explain(Rejection("", [(shell("open log"), "")], rejected, "No.")) is None
