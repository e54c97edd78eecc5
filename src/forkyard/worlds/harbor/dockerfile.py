"""Reading a Dockerfile."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from forkyard.core.errors import BadInput
from forkyard.files.reading import read_text

_FOLLOWED = ("FROM", "RUN", "COPY", "ADD", "WORKDIR", "ENV", "ARG", "SHELL", "USER", "ENTRYPOINT")
_IGNORED = ("CMD", "EXPOSE", "HEALTHCHECK", "LABEL", "MAINTAINER", "ONBUILD", "STOPSIGNAL", "VOLUME")
_HARMLESS_FLAG = re.compile(r"--(platform|from|chown|chmod|link|network=(default|host)|mount=(\S*,)?type=cache)\b")
_QUOTED = r"""'[^']*'|"(?:\\.|[^"\\])*"|\\."""
_HEREDOC = re.compile(rf"""{_QUOTED}|(?<!\S)\d*<<(-?)(["']?)([A-Za-z_][\w.-]*)\2""")
_VARIABLE = r"\$(?:\w+|\{(?:[^{}]|\{[^{}]*\})*\})"


@dataclass(frozen=True)
class Heredoc:
    name: str
    text: str
    literal: bool


@dataclass(frozen=True, eq=False)
class Instruction:
    place: str
    context: Path  # the Dockerfile's folder
    name: str
    flags: tuple[str, ...]
    text: str
    heredocs: tuple[Heredoc, ...] = ()
    stage: "Dockerfile | None" = None  # that it copies from

    def flag(self, name: str) -> str:
        return next((flag.partition("=")[2] for flag in self.flags if flag.startswith(f"--{name}=")), "")

    def error(self, cause: str) -> BadInput:
        return BadInput(f"{self.place}: {self.name}: {cause}")

    @property
    def listed(self) -> list[str] | None:
        """The arguments, if they are written as a JSON array."""
        with suppress(ValueError):
            items = json.loads(self.text) if self.text.startswith("[") else None
            if isinstance(items, list) and all(isinstance(item, str) for item in items):
                return items
        return None

    def words(self, variables: Mapping[str, str]) -> list[str]:
        if self.listed is not None:
            return [self.expand(word, variables, quotes=False) for word in self.listed]
        return [self.expand(word, variables) for word in re.findall(rf"(?:{_QUOTED}|{_VARIABLE}|\S)+", self.text)]

    def assignments(self, variables: Mapping[str, str]) -> dict[str, str]:
        """The variables that an ENV or an ARG sets. An ARG with no default sets nothing."""
        name, *value = self.text.split(maxsplit=1)
        if self.name == "ENV" and "=" not in name:
            if not value:
                raise self.error(f"{name} has no value")
            return {name: self.expand(value[0], variables)}
        pairs = [word.partition("=") for word in self.words(variables)]
        if not all(key and (equals or self.name == "ARG") for key, equals, _ in pairs):
            raise self.error("expected NAME=VALUE, with quotes around a value that has spaces")
        return {key: value for key, equals, value in pairs if equals}

    def expand(self, text: str, variables: Mapping[str, str], quotes: bool = True) -> str:
        def value(found: re.Match[str]) -> str:
            part = found[0]
            if part[0] == "\\":
                return part[1]
            if part[0] in "'\"":
                inner = part[1:-1]
                return inner if part[0] == "'" else re.sub(rf'\\["$\\]|{_VARIABLE}', value, inner)
            parts = re.fullmatch(r"\$\{?(\w+)(?:(:?)([-+])(.*))?\}|\$(\w+)", part)
            if not parts:
                raise self.error(f"{part} is not supported")
            known = variables.get(parts[1] or parts[5])
            is_set = bool(known) if parts[2] else known is not None
            other = self.expand(parts[4] or "", variables)
            if parts[3] == "+":
                return other if is_set else ""
            return (known or "") if is_set else other

        return re.sub(rf"{_QUOTED}|{_VARIABLE}" if quotes else rf"\\[$\\]|{_VARIABLE}", value, text)


@dataclass(frozen=True, eq=False)
class Dockerfile:
    """One stage, with the steps of the stages that it is built on."""

    image: str
    steps: tuple[Instruction, ...] = ()
    arguments: Mapping[str, str] = field(default_factory=dict)  # those before FROM

    @property
    def runs(self) -> bool:
        return any(step.name == "RUN" or (step.stage and step.stage.runs) for step in self.steps)


def read_dockerfile(path: Path, find_base: Callable[[str], Dockerfile]) -> Dockerfile:
    """Its last stage. `find_base` gives the image that a name stands for."""
    arguments: dict[str, str] = {}
    stages: dict[str, Dockerfile] = {}  # by number and by name
    names: list[str] = []  # of the current one

    def find(step: Instruction, name: str) -> Dockerfile:
        if not name:
            raise step.error("the image's name is empty")
        if name == "scratch":
            raise step.error("scratch is not supported; build the image and set docker_image")
        if name.isdigit() and name not in stages:
            raise step.error(f"there is no stage {name} before it")
        return stages.get(name.lower()) or find_base(name)

    for step in _instructions(path):
        if step.name in _IGNORED:
            continue
        _refuse_unsupported(step)
        if step.name == "FROM":
            image, *rest = step.words(arguments)
            stage = find(step, image)
            stage = replace(stage, arguments={**stage.arguments, **arguments})
            names = [str(int(names[0]) + 1 if names else 0), *(name.lower() for name in rest[1:])]
        elif names:
            source = step.expand(step.flag("from"), arguments)
            step = replace(step, stage=find(step, source)) if source else step
            stage = replace(stage, steps=(*stage.steps, step))
        elif step.name == "ARG":
            arguments |= step.assignments(arguments)
            continue
        else:
            raise step.error("it comes before FROM")
        stages |= dict.fromkeys(names, stage)
    if not names:
        raise BadInput(f"{path}: there is no FROM")
    return stage


def _refuse_unsupported(step: Instruction) -> None:
    if step.name not in _FOLLOWED:
        raise step.error("no such instruction")
    if not step.text or (step.listed == [] and step.name != "ENTRYPOINT"):
        raise step.error("its arguments are missing")
    flags = [flag for flag in step.flags if not _HARMLESS_FLAG.match(flag)]
    flags += ["--from"] * bool(step.flag("from") and step.name != "COPY")
    if flags:
        raise step.error(f"{flags[0]} is not supported; build the image and set docker_image")
    if step.name in ("ENV", "ARG"):
        step.assignments({})
    if step.name == "SHELL" and not step.listed:
        raise step.error('expected a list such as ["/bin/bash", "-c"]')
    if step.name in ("COPY", "ADD") and len(step.words({})) < 2:
        raise step.error("expected a source and a destination")
    if step.name == "ADD" and any(re.match(r"\w+://|git@", word) for word in step.words({})):
        raise step.error("an address is not supported; fetch it with RUN")


def _instructions(path: Path) -> Iterator[Instruction]:
    lines = enumerate(read_text(path).split("\n"), 1)
    meant = ((number, line) for number, line in lines if line.strip() and not line.lstrip().startswith("#"))
    for number, line in meant:
        while line.rstrip().endswith("\\"):
            line = line.rstrip()[:-1] + next(meant, (0, ""))[1]
        parts = re.fullmatch(r"\s*(\S*)\s*((?:--\S+\s+)*)(.*?)\s*", line, re.DOTALL)
        assert parts
        place = f"{path}, line {number}"
        name = parts[1].upper()
        markers = [m for m in _HEREDOC.finditer(parts[3]) if m[3]] if name in ("RUN", "COPY", "ADD") else []
        heredocs = tuple(_heredoc(marker, lines, place) for marker in markers)
        yield Instruction(place, path.parent, name, tuple(parts[2].split()), parts[3], heredocs)


def _heredoc(marker: re.Match[str], lines: Iterator[tuple[int, str]], place: str) -> Heredoc:
    text = ""
    for _, line in lines:
        line = line.lstrip("\t") if marker[1] else line
        if line == marker[3]:
            return Heredoc(marker[3], text, literal=bool(marker[2]))
        text += f"{line}\n"
    raise BadInput(f"{place}: no line {marker[3]} ends the heredoc")
