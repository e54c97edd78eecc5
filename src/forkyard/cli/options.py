"""Options that several commands take."""

import functools
import inspect
from collections.abc import Callable
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

OUTPUT, MODEL, OTHERS = "Output", "The agent's model", "The simulated user and the judge"


def _also(what: str) -> Any:
    def spare_runs(path: Path | None) -> Path | None:
        if path and path.resolve().name == "run.db":
            raise BadParameter("that would overwrite a run")
        return path

    told = f"Also write {what}."
    return Option(
        metavar="FILE", help=told, dir_okay=False, readable=False, callback=spare_runs, rich_help_panel=OUTPUT
    )


World = Annotated[
    str,
    Argument(metavar="WORLD", help="A folder, a bundled name (orders, travel, office, ...), KIND:PATH or a URL."),
]
WorldOptions = Annotated[
    list[str] | None, Option("--option", "-o", metavar="KEY=VALUE", help="A setting of a KIND:PATH world; repeatable.")
]
Split = Annotated[str | None, Option(help="Only this split.")]
Tasks = Annotated[list[str] | None, Option(metavar="ID", help="Only this task; repeatable.")]
Run = Annotated[Path, Argument(metavar="RUN", help="A folder that eval or import wrote.")]
Folder = Annotated[Path | None, Option(metavar="DIR", help="The same one resumes. By default, a new one in runs/.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.", rich_help_panel=OUTPUT)]
Markdown = Annotated[Path | None, _also("Markdown")]
Junit = Annotated[Path | None, _also("JUnit XML")]
Html = Annotated[Path | None, _also("one page with every conversation")]
MinPass = Annotated[float | None, Option(min=0, max=1, help="Exit with 1 if pass@1 is below this share.")]

Agent = Annotated[
    str,
    Option(
        help="tools, solution, idle, python:MODULE:NAME; a whole application: app:MODULE:NAME, app:FILE.yaml; "
        "or a harness: codex, pi, ..., FILE.yaml."
    ),
]
Layers = Annotated[
    list[Path] | None,
    Option(metavar="FILE|RUN", help="A layer file, or a run whose layers to use; repeatable, innermost first."),
]
Concurrency = Annotated[int | None, Option(min=1, help="Attempts in play at once: 16, or 64 with an hf/ model.")]
Retries = Annotated[int, Option(min=0, help="Further tries after an error; 0 means none at any level.")]
MaxSteps = Annotated[
    int | None,
    Option(min=1, help="Replies that the agent may make in an attempt: 50, or as a benchmark says."),
]
MaxSeconds = Annotated[
    float, Option(min=0.01, help="The agent's own time in an attempt, without waiting for a model, a tool or the user.")
]
MaxCost = Annotated[float | None, Option(min=0, help="Start no attempt once this many dollars are spent.")]

_MODELS = (
    "openai/NAME, or responses/, anthropic/, gemini/, azure/, bedrock/, openrouter/, ollama/. "
    "By token ids, hf/REPO_OR_FOLDER, or vllm/, sglang/, llamacpp/."
)
Model = Annotated[str | None, Option(help=_MODELS, rich_help_panel=MODEL)]
Url = Annotated[str | None, Option(metavar="URL", help="A compatible endpoint.", rich_help_panel=MODEL)]
Key = Annotated[
    str | None, Option(metavar="VARIABLE", help="Holds the key; by default the SDK's.", rich_help_panel=MODEL)
]
Sampling = Annotated[float | None, Option(help="By default, the endpoint's.", rich_help_panel=MODEL)]
TopK = Annotated[int | None, Option(help="By default, the endpoint's.", rich_help_panel=MODEL)]
MaxTokens = Annotated[int | None, Option(help="The longest reply.", rich_help_panel=MODEL)]
Thinking = Annotated[
    str | None, Option(help="off, on, low, medium or high; by default, the model's own.", rich_help_panel=MODEL)
]
ExtraBody = Annotated[
    str, Option(metavar="JSON", help="More fields for each request.", show_default=False, rich_help_panel=MODEL)
]
Vision = Annotated[
    str | None,
    Option(metavar="JSON", help="For hf/: show it images, with these processor settings.", rich_help_panel=MODEL),
]
CallFormat = Annotated[
    str | None,
    Option(
        help="For open models: how calls are spelt, such as hermes or compact; by default detected.",
        rich_help_panel=MODEL,
    ),
]

_PRICE = "Dollars a million tokens, in place of the list price: INPUT,OUTPUT, then cache reads and cache writes."
AgentPrice = Annotated[str | None, Option(metavar="IN,OUT", help=_PRICE, rich_help_panel=MODEL)]
OtherPrice = Annotated[str | None, Option(metavar="IN,OUT", help="As --price.", rich_help_panel=OTHERS)]
OtherModel = Annotated[str | None, Option(metavar="MODEL", help="By default, --model.", rich_help_panel=OTHERS)]
OtherUrl = Annotated[str | None, Option(metavar="URL", help="By default, the agent's.", rich_help_panel=OTHERS)]
OtherKey = Annotated[str | None, Option(metavar="VARIABLE", help="By default, the agent's.", rich_help_panel=OTHERS)]

_DESIGNER = "The designer"
Embedder = Annotated[
    str | None, Option(metavar="MODEL", help="hf/REPO_OR_FOLDER or openai/NAME; by default all-MiniLM-L6-v2.")
]
Designer = Annotated[str | None, Option(metavar="MODEL", help="Proposes the changes.", rich_help_panel=_DESIGNER)]
DesignerUrl = Annotated[str | None, Option(metavar="URL", help="By default, the agent's.", rich_help_panel=_DESIGNER)]
DesignerKey = Annotated[
    str | None, Option(metavar="VARIABLE", help="By default, the agent's.", rich_help_panel=_DESIGNER)
]
DesignerPrice = Annotated[str | None, Option(metavar="IN,OUT", help="As --price.", rich_help_panel=_DESIGNER)]

_PLAYING: dict[str, tuple[Any, object]] = {
    "agent": (Agent, "tools"),
    "layer": (Layers, None),
    "split": (Split, None),
    "task": (Tasks, None),
    "option": (WorldOptions, None),
    "concurrency": (Concurrency, None),
    "retries": (Retries, 2),
    "max_steps": (MaxSteps, None),
    "max_seconds": (MaxSeconds, 3600),
    "max_cost": (MaxCost, None),
    "seed": (Annotated[int, Option(help="Fixes the layers' chances, and a local model's samples.")], 0),
    "model": (Model, None),
    "base_url": (Url, None),
    "key_env": (Key, None),
    "temperature": (Sampling, None),
    "top_p": (Sampling, None),
    "top_k": (TopK, None),
    "max_tokens": (MaxTokens, None),
    "thinking": (Thinking, None),
    "extra_body": (ExtraBody, "{}"),
    "call_format": (CallFormat, None),
    "vision": (Vision, None),
    "price": (AgentPrice, None),
    **{
        f"{role}_{name}": (kind, None)
        for role in ("user", "judge")
        for name, kind in [("model", OtherModel), ("base_url", OtherUrl), ("key_env", OtherKey), ("price", OtherPrice)]
    },
}
_DESIGNING: dict[str, tuple[Any, object]] = {
    "designer_model": (Designer, None),
    "designer_base_url": (DesignerUrl, None),
    "designer_key_env": (DesignerKey, None),
    "designer_price": (DesignerPrice, None),
}


def playing(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options that `plans.from_options` reads from its context. It may declare some itself."""
    return _with_options(command, _PLAYING)


def _with_options(command: Callable[..., None], table: dict[str, tuple[Any, object]]) -> Callable[..., None]:
    own = inspect.signature(command).parameters

    @functools.wraps(command)
    def whole(**given: object) -> None:
        command(**{name: given[name] for name in own})

    shared = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=kind)
        for name, (kind, default) in table.items()
        if name not in own
    ]
    whole.__signature__ = inspect.Signature([*own.values(), *shared])  # type: ignore[attr-defined]
    return whole


def designing(command: Callable[..., None]) -> Callable[..., None]:
    """As `playing`, with the options that `plans.designer` reads."""
    return _with_options(command, _PLAYING | _DESIGNING)


def pairs(options: list[str] | None, flag: str = "--option") -> dict[str, str]:
    bad = [option for option in options or () if "=" not in option]
    if bad:
        raise BadParameter(f"{bad[0]!r} is not KEY=VALUE", param_hint=flag)
    return dict(option.split("=", 1) for option in options or ())


def new_folder(world: str) -> Path:
    """For a run that was given none."""
    stem = f"{Path(world.partition(':')[0]).absolute().name}-{datetime.now():%Y%m%d-%H%M%S}"
    names = (Path("runs", stem if number == 1 else f"{stem}-{number}") for number in count(1))
    return next(path for path in names if not path.exists())
