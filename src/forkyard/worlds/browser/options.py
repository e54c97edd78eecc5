"""What `--option` can set for a browser world."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from forkyard.core.records import Record

Words = Annotated[tuple[str, ...], BeforeValidator(lambda v: v.replace(",", " ").split() if isinstance(v, str) else v)]


class BrowserOptions(Record):
    screenshots: int = Field(default=1, ge=0, le=1000)  # the latest that the agent's model sees
    tree: bool | Literal["points"] = False  # the accessibility tree in each result, with boxes or their centres
    width: int = Field(default=1280, ge=100, le=4096)
    height: int = Field(default=720, ge=100, le=4096)
    timeout: float = Field(default=30, gt=0, le=3600)  # seconds for a page to answer
    chromium: str | None = None
    sandbox: bool = True  # Chromium's own, which root cannot have

    @property
    def notes(self) -> dict[str, str]:
        """Those that change a score."""
        return {name: str(value) for name, value in self if name not in ("timeout", "chromium", "sandbox") and value}


class SiteOptions(BrowserOptions):
    allow: Words = ()  # hosts, besides each task's own
    start: str = "/"  # the first page of a web application
    judged: int = Field(default=3, ge=1, le=100)  # the last screenshots, which the judge sees
    split: str = "train"  # of tasks that name none


class MiniwobOptions(BrowserOptions):
    width: int = Field(default=160, ge=100, le=4096)
    height: int = Field(default=210, ge=100, le=4096)
    seeds: int = Field(default=20, ge=1, le=10_000)
    threshold: float = Field(default=1, gt=0, le=1)  # the page's reward that passes
    pages: str | None = None  # the `html` folder; by default the miniwob package's
