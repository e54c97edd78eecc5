"""What `--option` can set."""

import os
import re
from typing import Literal

from pydantic import Field, field_validator

from forkyard.core.records import Record
from forkyard.sandbox.spec import HOST
from forkyard.worlds.harbor.config import Config


class TerminalOptions(Record):
    runtime: str | None = None
    image: str = Field(default=HOST, min_length=1)
    images: str = ""
    network: Literal["off", "tests", "all"] = "off"
    timeout: float = Field(default=600, gt=0, le=86_400)
    env: str = ""
    history: Literal["prune", "keep"] = "prune"

    @field_validator("images")
    @classmethod
    def _pairs(cls, text: str) -> str:
        if text and not all(re.fullmatch(r"[^=]*[^=\s]\s*=\s*\S.*", pair) for pair in text.split(",")):
            raise ValueError("expected NAME=OTHER, with commas between several, as in python:*=./debian")
        return text

    @property
    def mapped_images(self) -> list[tuple[str, str]]:
        pairs = (pair.partition("=") for pair in self.images.split(",") if pair)
        return [(name.strip(), other.strip()) for name, _, other in pairs]

    def agent_is_online(self, config: Config) -> bool:
        return self.network == "all" and config.allows_network(config.agent)

    def tests_are_online(self, config: Config) -> bool:
        return self.network != "off" and config.allows_network(config.verifier)

    @property
    def passed_on(self) -> dict[str, str]:
        """The variables of this machine that a task may ask for."""
        return {name: os.environ[name] for name in self.env.replace(",", " ").split() if name in os.environ}
