"""Telling a model's reasoning from what it says."""

import re

_TAGS = ("think", "thinking", "thought", "thoughts", "reasoning", "reflection", "scratchpad", "inner_monologue")
# What opens reasoning, and what closes it.
_MARKS = [
    *((rf"<(?:\w+:)?{tag}(?:\s[^<>\n]*)?>", rf"</(?:\w+:)?{tag}\s*>") for tag in _TAGS),
    (r"\[THINK\]", r"\[/THINK\]"),
    (r"◁think▷", r"◁/think▷"),
    (r"<\|START_THINKING\|>", r"<\|END_THINKING\|>"),
    (r"<\|begin_of_thought\|>", r"<\|end_of_thought\|>"),
    (r"<\|channel>thought", r"<channel\|>"),
    (
        r"(?:<\|start\|>assistant)?<\|channel\|>analysis(?:<\|message\|>)?",
        r"(?:<\|end\|>)?(?:<\|start\|>)?(?:assistant)?<\|channel\|>final(?:<\|message\|>)?|assistantfinal",
    ),
    (r"\AHere is my thought process:", r"(?<=\n)Here is my response:"),
]
# A mark is only text in backticks, in a call's argument and in a JSON value.
_QUOTED = (
    r"`(?:<[^`\s]+>|\[/?THINK\])`",
    r"<parameter=(?:(?!</?parameter)[\s\S])*+</parameter>",
    r"<arg_value>(?:(?!</?arg_value>)[\s\S])*+</arg_value>",
    r"<｜DSML｜ ?parameter(?:(?!｜DSML｜)[\s\S])*+",
    r'[:,\[]<\|"\|>(?:(?!<\|"\|>)[\s\S])*+<\|"\|>',
    r"""[:(,=\[]\s*+"(?:[^"\\\n]|\\.)*+"(?=\s*[,)}\]])""",
)
_OPENING = "|".join(f"({opening})" for opening, _ in _MARKS)
_CLOSING = "|".join(closing for _, closing in _MARKS)
_NEXT = f"(?i){_OPENING}|(?P<closing>{_CLOSING})|{'|'.join(_QUOTED)}"
_REACT = re.compile(
    r"""^[ *\#]*Thought(?:[ ]\d+)?\**: (?:
          [\s\S]*? (?=\**Final[ ]Answer\**: | ^[ *\#]*(?:Action(?:[ ]\d+)?|(?i:(?:final[ ])?answer))\**:)
        | [ *\r]*\n\s* (?:.*\S.*\n?)*  # with no next step, the paragraph under it
        | .*\n?                        # or its own line
    )""",
    re.MULTILINE | re.VERBOSE,
)


def split_reasoning(text: str) -> tuple[str, str]:
    """The reasoning and the rest. Text that has no reasoning comes back unchanged.

    A closing mark alone ends reasoning that the prompt opened, and reasoning that is never closed runs to the end.
    """
    thought: list[str] = []
    said: list[str] = []
    position = 0
    while mark := re.compile(_NEXT).search(text, position):
        if mark.lastindex is None:
            said.append(text[position : mark.end()])
            position = mark.end()
        elif mark["closing"]:
            thought.append("".join([*said, text[position : mark.start()]]))
            said, position = [], mark.end()
        else:
            said.append(text[position : mark.start()])
            closing = re.compile(rf"(?i){_MARKS[mark.lastindex - 1][1]}|\Z").search(text, mark.end())
            assert closing
            thought.append(text[mark.end() : closing.start()])
            position = closing.end()
    if not thought:
        return "", text
    return "\n".join(part.strip() for part in thought).strip(), "".join([*said, text[position:]]).strip()


def speech(text: str) -> str:
    """What is left for a user or a grader to hear. ReAct's thoughts go too, which stay in the agent's own history."""
    return _REACT.sub("", split_reasoning(text)[1])


def left_open(prompt: str) -> str:
    """The opening mark that a prompt ends with, if any."""
    mark = re.search(rf"(?i)(?:{_OPENING})\s*\Z", prompt)
    return mark[0] if mark else ""
