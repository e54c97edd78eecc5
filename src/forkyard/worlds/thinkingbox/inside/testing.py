"""Running one test, in a fork, with the names that it imports from `thinkingbox`."""

import inspect
import json
import linecache
import sys
import traceback
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack, suppress
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from forkyard.processes.channel import Channel

from . import chat, judging, rubrics

_NAMES: dict[str, list[Any]] = {
    "": [],
    ".common": [chat.TestContext, judging.Judge, judging.SessionClientFixture],
    ".common.chat_types": [
        *(chat.Message, chat.Text, chat.ToolCall, chat.ParallelToolCall),
        *(chat.ToolResponse, chat.ToolCallResponse, chat.TestContext),
    ],
    ".common.config_types": [rubrics.RubricConfig],
    ".common.graders": [rubrics.average_reward, rubrics.match_score],
    ".common.judge": [judging.Judge],
    ".common.mcp_proxy_client": [judging.SessionClientFixture],
    ".common.rubrics_judge": [rubrics.RubricJudge, rubrics.RubricConfig, rubrics.RubricScore, rubrics.EvaluationResult],
    ".fixtures": [rubrics.GeneratedAnswerEvaluator],
    ".fixtures.answer_evaluator": [rubrics.GeneratedAnswerEvaluator],
}


def supply_names() -> None:
    """They exist in this process only, so a real installation is never touched."""
    for suffix, members in _NAMES.items():
        module = sys.modules[f"thinkingbox{suffix}"] = ModuleType(f"thinkingbox{suffix}")
        vars(module).update({member.__name__: member for member in members}, __path__=[])
        if suffix:
            parent, _, name = module.__name__.rpartition(".")
            setattr(sys.modules[parent], name, module)


def run_test(channel: Channel) -> None:
    job = channel.receive()
    judging.RunnerChannel.channel = channel
    x = chat.TestContext(**job["context"], effects={name: _effects(text) for name, text in job["effects"].items()})
    lines: list[str] = []
    for start, source in job["code"]:
        lines += ["\n"] * (start - 1 - len(lines)) + [f"{line}\n" for line in source.split("\n")]
    linecache.cache[job["file"]] = (0, None, lines, job["file"])
    module = sys.modules["thinkingbox_test"] = ModuleType("thinkingbox_test")
    module.__file__ = job["file"]
    try:
        exec(compile("".join(lines), job["file"], "exec"), vars(module))
        function = vars(module)[job["function"]]
    except BaseException as error:
        channel.send(("end", "error", "", _trace(error)))
        return
    try:
        with ExitStack() as stack:
            fixtures = Fixtures(job["fixtures"], {"x": x, "judge": judging.Judge()}, stack)
            configured = [name for name in inspect.signature(function).parameters if name in job["fixtures"]]
            names = ("x", "judge", *_required(function), *configured)
            reward = function(**{name: fixtures.get(name) for name in names})
        if reward is not None and not 0 <= float(reward) <= 1:
            raise ValueError(f"the test returned {reward}, and a reward is between 0 and 1")
        result = "pass", "the test", "" if reward is None else f"reward {float(reward):g}"
    except AssertionError as error:
        frames = traceback.extract_tb(error.__traceback__)
        frame = next((frame for frame in reversed(frames) if frame.filename == job["file"]), frames[-1])
        subject = (frame.line or "")[:120] if frame.name == function.__name__ else frame.name
        result = "fail", subject, f"line {frame.lineno}: {str(error).strip()[:2000] or frame.line}"
    except BaseException as error:
        result = "error", "", _trace(error)
    channel.send(("end", *result))


class Fixtures:
    def __init__(self, configs: Mapping[str, Mapping[str, Any]], ready: dict[str, Any], stack: ExitStack) -> None:
        self.configs = configs
        self.ready = ready
        self.stack = stack

    def get(self, name: str, path: tuple[str, ...] = ()) -> Any:
        if name not in self.ready:
            if name in path:
                raise ValueError(f"these fixtures need one another: {' > '.join([*path, name])}")
            if "type" not in self.configs.get(name, {}):
                raise ValueError(f"no conftest.yaml or scenario gives a fixture {name!r} with a type")
            arguments = dict(self.configs[name])
            factory = resolve_name(arguments.pop("type"))
            arguments |= {need: self.get(need, (*path, name)) for need in _required(factory) if need not in arguments}
            value = factory(**arguments)
            self.ready[name] = self.stack.enter_context(value) if isinstance(value, AbstractContextManager) else value
        return self.ready[name]


def _required(function: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD and p.default is p.empty]


def _effects(text: str) -> dict[str, Any]:
    with suppress(ValueError):
        value = json.loads(text)
        if isinstance(value, dict):
            return value
    return {}


def _trace(error: BaseException) -> str:
    below = error.__traceback__.tb_next if error.__traceback__ else None
    return "".join(traceback.format_exception(type(error), error, below))[-3000:]
