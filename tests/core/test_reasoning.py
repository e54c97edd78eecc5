import pytest

from forkyard.core.reasoning import left_open, speech, split_reasoning


@pytest.mark.parametrize(
    "text",
    [
        "<think>Hm.</think>\nHi",
        "Hm.\n</think>\n\nHi",
        "Hi <think>Hm.",
        "<THINKING>Hm.</THINKING>Hi",
        "H<reasoning effort='low'>Hm.</reasoning>i",
        "<seed:think>Hm.</seed:think>Hi",
        "<think></think>Hm.</think>Hi",
        "[THINK]Hm.[/THINK]Hi",
        "Hm.[/THINK]Hi",
        "◁think▷Hm.◁/think▷Hi",
        "<|START_THINKING|>Hm.<|END_THINKING|>Hi",
        "<|channel>thought\nHm.<channel|>Hi",
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Hi",
        "Hm.assistantfinalHi",
        "Here is my thought process:\nHm.\nHere is my response:\nHi",
    ],
)
def test_reasoning_is_split_off(text):
    assert split_reasoning(text) == ("Hm.", "Hi")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("<think>a <reasoning>b</reasoning> c", ""),
        ("<think>a</think>One. <think>b</think>Two.", "One. Two."),
        ('It has ("a</think>Hi', "Hi"),
        ("a `b`</think>\n`Hi`", "`Hi`"),
        ("a `b</think>`Hi`", "`Hi`"),
        ("Thought: it is 42.\nI do not know.", "I do not know."),
        ("Thought: hmm.\nIt may be 42.\n\nOr not.\nFinal Answer: No idea.", "Final Answer: No idea."),
        ("**Thought:**\nIt is 42.\n**Final Answer**: No idea.", "**Final Answer**: No idea."),
        ("Thought 1:\n42\nAction 1: look\nThought 2: so\n42\nAnswer: no", "Action 1: look\nAnswer: no"),
        ("Thought:\nIt is 42.\nSurely.\n\nNo idea.", "\nNo idea."),
        ("Thought: I know. Final Answer: 42", "Final Answer: 42"),
    ],
)
def test_what_is_left_to_hear(text, said):
    assert speech(text) == said


@pytest.mark.parametrize(
    "text",
    [
        " I think so. One thought: <b>no</b>\n",
        "Close it with `</think>`.",
        '<tool_call>{"name": "write", "arguments": {"text": "a</think>b"}}</tool_call>',
        "<function=write><parameter=text>\n<think>\n</parameter></function>",
        'write("<reasoning>a</reasoning>")',
    ],
)
def test_other_text_and_quoted_marks_stay(text):
    assert speech(text) == text


def test_a_prompt_may_open_the_reasoning():
    assert (left_open("<think>a</think>assistant\n[THINK]\n"), left_open("<think>\n\n</think>\n")) == ("[THINK]\n", "")
