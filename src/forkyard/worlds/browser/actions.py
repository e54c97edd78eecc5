"""The thirteen things that an agent can do in a browser. Each class is a tool: its schema, and its effect."""

import asyncio
import re
from typing import TYPE_CHECKING, Annotated, Any, Literal, Protocol

from pydantic import BeforeValidator, Field, ValidationError
from pydantic.json_schema import GenerateJsonSchema

from forkyard.core.errors import ToolError
from forkyard.core.messages import ToolCall, ToolSpec
from forkyard.core.records import Record, explain, suggest
from forkyard.core.text import encodable, shorten
from forkyard.worlds.browser.options import BrowserOptions

if TYPE_CHECKING:
    from playwright.async_api import BrowserContext, Page

Point = Annotated[list[Annotated[float, Field(allow_inf_nan=False)]], Field(min_length=2, max_length=2)]
Text = Annotated[str, Field(max_length=10_000), BeforeValidator(lambda v: encodable(v) if isinstance(v, str) else v)]
_KEYS = {"ctrl": "Control", "cmd": "Meta", "command": "Meta", "option": "Alt", "esc": "Escape", "return": "Enter"}
_KEYS |= {"del": "Delete", "pageup": "PageUp", "pagedown": "PageDown"}
_KEYS |= {name: f"Arrow{way.title()}" for way in ("up", "down", "left", "right") for name in (way, f"arrow{way}")}
_SELECT = """() => {
    let field = document.activeElement;
    while (field?.shadowRoot?.activeElement) field = field.shadowRoot.activeElement;
    return !!field && (field.isContentEditable || ["INPUT", "TEXTAREA", "SELECT", "IFRAME"].includes(field.tagName));
}"""


class Controls(Protocol):
    """What an action needs of the window."""

    page: "Page"
    context: "BrowserContext"
    options: BrowserOptions

    @property
    def tabs(self) -> list["Page"]: ...

    def inside(self, point: list[float]) -> tuple[float, float]:
        """The point, or ToolError if it is outside the window."""

    async def visit(self, typed: str) -> None: ...

    async def back(self) -> None: ...


class Act(Record):
    async def do(self, window: Controls) -> None:
        """Raises ToolError for what the agent got wrong."""
        raise NotImplementedError


class Click(Act):
    """Click at a point."""

    point_2d: Point
    clicks: int = Field(default=1, ge=1, le=3)
    button: Literal["left", "right", "middle"] = "left"

    async def do(self, window: Controls) -> None:
        await window.page.mouse.click(*window.inside(self.point_2d), click_count=self.clicks, button=self.button)


class Hover(Act):
    """Move the pointer to a point."""

    point_2d: Point

    async def do(self, window: Controls) -> None:
        await window.page.mouse.move(*window.inside(self.point_2d))


class Drag(Act):
    """Drag from one point to another."""

    start_point_2d: Point
    end_point_2d: Point
    steps: int = Field(default=10, ge=1, le=100)

    async def do(self, window: Controls) -> None:
        mouse = window.page.mouse
        start = window.inside(self.start_point_2d)
        end = window.inside(self.end_point_2d)
        await mouse.move(*start)
        await mouse.down()
        await mouse.move(*end, steps=self.steps)
        await mouse.up()


class Write(Act):
    """Replace the text in the focused field."""

    message: Text

    async def do(self, window: Controls) -> None:
        if not await window.page.evaluate(_SELECT):
            raise ToolError("no field has the focus; click one first")
        keyboard = window.page.keyboard
        await keyboard.press("ControlOrMeta+a")
        await keyboard.press("Delete")
        await keyboard.insert_text(self.message[:-200])  # a key at a time is slow, but some pages listen for keys
        await keyboard.type(self.message[-200:])


class PressKeys(Act):
    """Press keys in turn, or together as a hotkey."""

    keys: Annotated[list[Text], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)] = Field(
        min_length=1, max_length=20
    )
    is_hotkey: bool = False
    presses: int = Field(default=1, ge=1, le=100)

    async def do(self, window: Controls) -> None:
        from playwright.async_api import Error

        def named(word: re.Match[str]) -> str:
            return _KEYS.get(word[0].lower(), word[0].title() if word[0].islower() or word[0].isupper() else word[0])

        keys = [re.sub(r"\w{2,}", named, key) for key in self.keys]
        for key in (["+".join(keys)] if self.is_hotkey else keys) * self.presses:
            try:
                await window.page.keyboard.press(key)
            except Error as error:
                if "Unknown key" not in error.message:
                    raise
                for held in ("Control", "Alt", "Shift", "Meta"):
                    await window.page.keyboard.up(held)
                raise ToolError(f"there is no key {shorten(key, 40)!r}; some are a, Enter, Tab, ArrowDown") from None


class Scroll(Act):
    """Scroll by a share of the window, over a point if one is given."""

    direction: Literal["up", "down", "left", "right"] = "down"
    amount: float = Field(default=0.5, gt=0, le=100)
    point_2d: Point | None = None

    async def do(self, window: Controls) -> None:
        width, height = window.options.width, window.options.height
        x, y = {"up": (0, -height), "down": (0, height), "left": (-width, 0), "right": (width, 0)}[self.direction]
        await window.page.mouse.move(*window.inside(self.point_2d or [width / 2, height / 2]))
        await window.page.mouse.wheel(x * self.amount, y * self.amount)


class GotoUrl(Act):
    """Open an address."""

    url: Text

    async def do(self, window: Controls) -> None:
        await window.visit(self.url)


class GoBack(Act):
    """Go back one page."""

    async def do(self, window: Controls) -> None:
        await window.back()


class Wait(Act):
    """Wait some seconds."""

    seconds: float = Field(default=3, ge=0, le=30)

    async def do(self, window: Controls) -> None:
        await asyncio.sleep(self.seconds)


class NewTab(Act):
    """Open an empty tab."""

    async def do(self, window: Controls) -> None:
        if len(window.tabs) >= 20:
            raise ToolError("20 tabs are open; close one")
        window.page = await window.context.new_page()


class SwitchTab(Act):
    """Go to a tab, counted from 0."""

    tab_index: int

    async def do(self, window: Controls) -> None:
        if not 0 <= self.tab_index < len(window.tabs):
            raise ToolError(f"the tabs are 0 to {len(window.tabs) - 1}")
        window.page = window.tabs[self.tab_index]
        await window.page.bring_to_front()


class CloseTab(Act):
    """Close this tab."""

    async def do(self, window: Controls) -> None:
        if len(window.tabs) == 1:
            raise ToolError("this is the last tab")
        await window.page.close()


class Done(Act):
    """Finish, with your answer for the user."""

    response: Annotated[Text, BeforeValidator(lambda v: str(v) if isinstance(v, int | float) else v)] = ""


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _spec(name: str, act: type[Act]) -> ToolSpec:
    schema = act.model_json_schema(schema_generator=_Untitled)
    parameters = {key: value for key, value in schema.items() if key not in ("title", "description")}
    return ToolSpec(name=name, description=schema["description"], parameters=parameters)


ACTS = {re.sub(r"\B([A-Z])", r"_\1", act.__name__).lower(): act for act in Act.__subclasses__()}
TOOLS = tuple(_spec(name, act) for name, act in ACTS.items())


def read_call(call: ToolCall) -> Act:
    if call.malformed:
        raise ToolError(call.malformed.cause)
    if call.name not in ACTS:
        raise ToolError(f"there is no tool {shorten(call.name, 80)!r}{suggest(call.name, ACTS)}")
    try:
        return ACTS[call.name].model_validate(call.arguments)
    except ValidationError as error:
        raise ToolError(explain(error, ACTS[call.name].model_fields)) from None
