"""Reading a Dockerfile of one stage."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from forkyard.core.errors import BadInput
from forkyard.files.reading import read_text
from forkyard.worlds.harbor.config import ROOT

_FOLLOWED = ("FROM", "RUN", "COPY", "ADD", "WORKDIR", "ENV", "ARG", "SHELL")
_IGNORED = ("CMD", "ENTRYPOINT", "EXPOSE", "HEALTHCHECK", "LABEL", "MAINTAINER", "ONBUILD", "STOPSIGNAL", "VOLUME")
_HARMLESS_FLAG = re.compile(r"--(platform|chown|chmod|link|network=(default|host)|mount=(\S*,)?type=cache)\b")
_QUOTED = r"""'[^']*'|"(?:\\.|[^"\\])*"|\\."""
_HEREDOC = re.compile(rf"""{_QUOTED}|(?<!\S)\d*<<(-?)(["']?)([A-Za-z_][\w.-]*)\2""")
_VARIABLE = r"\$(?:\w+|\{(?:[^{}]|\{[^{}]*\})*\})"


@dataclass(frozen=True)
class Heredoc:
    name: str
    text: str
    literal: bool


@dataclass(frozen=True)
class Instruction:
    place: str
    name: str
    flags: tuple[str, ...]
    text: str
    heredocs: tuple[Heredoc, ...] = ()

    def error(self, cause: str) -> BadInput:
        return BadInput(f"{self.place}: {self.name}: {cause}")

    @property
    def listed(self) -> list[str] | None:
        """The arguments, if they are written as a JSON array."""
        with suppress(ValueError):
            items = json.loads(self.text)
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


@dataclass(frozen=True)
class Dockerfile:
    image: str
    arguments: dict[str, str]  # those before FROM
    steps: tuple[Instruction, ...]


def read_dockerfile(path: Path) -> Dockerfile:
    image = ""
    user = None  # the USER in force, unless it is root
    arguments: dict[str, str] = {}
    steps = []
    for step in _instructions(path):
        if step.name == "USER":
            user = None if step.text.partition(":")[0] in ROOT else step
        if step.name in (*_IGNORED, "USER"):
            continue
        _refuse_unsupported(step)
        if step.name == "FROM":
            if image:
                raise step.error("builds of several stages are not supported; build the image and set docker_image")
            image = step.words(arguments)[0]
            if not image:
                raise step.error("the image's name is empty")
        elif image:
            steps.append(step)
        elif step.name == "ARG":
            arguments |= step.assignments(arguments)
        else:
            raise step.error("it comes before FROM")
    if not image:
        raise BadInput(f"{path}: there is no FROM")
    if user:
        raise user.error("users other than root are not supported")
    return Dockerfile(image, arguments, tuple(steps))


def _refuse_unsupported(step: Instruction) -> None:
    if step.name not in _FOLLOWED:
        raise step.error("no such instruction")
    if not step.text or step.listed == []:
        raise step.error("its arguments are missing")
    flags = [flag for flag in step.flags if not _HARMLESS_FLAG.match(flag)]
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
        yield Instruction(place, name, tuple(parts[2].split()), parts[3], heredocs)


def _heredoc(marker: re.Match[str], lines: Iterator[tuple[int, str]], place: str) -> Heredoc:
    text = ""
    for _, line in lines:
        line = line.lstrip("\t") if marker[1] else line
        if line == marker[3]:
            return Heredoc(marker[3], text, literal=bool(marker[2]))
        text += f"{line}\n"
    raise BadInput(f"{place}: no line {marker[3]} ends the heredoc")
