"""serve and proxy."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Exit, Option

from forkyard.cli import options

_OPENENV = "For OpenEnv's clients"
_Model = Annotated[str | None, Option(metavar="MODEL", help="For tasks that need one.", rich_help_panel=_OPENENV)]
_Url = Annotated[str | None, Option(metavar="URL", help="That model's address.", rich_help_panel=_OPENENV)]
_Key = Annotated[str | None, Option(metavar="VARIABLE", help="What holds its key.", rich_help_panel=_OPENENV)]


def serve(
    port: Annotated[int, Option(help="0 takes any free one.")] = 8000,
    host: Annotated[str, Option(help="Any but loopback needs FORKYARD_API_KEY.")] = "127.0.0.1",
    runtime: Annotated[
        str | None, Option(help="bubblewrap, docker, podman or kubernetes; by default the first local one that works.")
    ] = None,
    world: Annotated[list[str] | None, Option(metavar="[NAME=]WORLD", help="A world to offer; repeatable.")] = None,
    option: Annotated[
        list[str] | None, Option("--option", "-o", metavar="NAME.KEY=VALUE", help="A setting of a world; repeatable.")
    ] = None,
    layer: options.Layers = None,
    image: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=IMAGE",
            help="What a caller's image name stands for, and the only way to offer a root folder; repeatable.",
        ),
    ] = None,
    max_sandboxes: Annotated[int, Option(help="For each key, snapshots included.")] = 1024,
    max_episodes: Annotated[int, Option(help="Open at once, for each key.")] = 1024,
    lease: Annotated[float, Option(metavar="SECONDS", help="What has not been used for this long is removed.")] = 3600,
    advertise: Annotated[str | None, Option(metavar="URL", help="Where other replicas reach this one.")] = None,
    user_model: _Model = None,
    user_base_url: _Url = None,
    user_key_env: _Key = None,
    judge_model: _Model = None,
    judge_base_url: _Url = None,
    judge_key_env: _Key = None,
    max_steps: Annotated[
        int | None, Option(help="Replies in an episode: the world's own limit, or 50.", rich_help_panel=_OPENENV)
    ] = None,
    interface: Annotated[
        Path | None, Option(metavar="FILE", help="Instead, serve your MCP server behind this interface.")
    ] = None,
    command: Annotated[
        list[str] | None,
        Argument(metavar="[URL | -- COMMAND]", help="With --interface: the server's address or command."),
    ] = None,
) -> None:
    """Serve sandboxes and worlds over HTTP. FORKYARD_API_KEY holds the keys, separated by commas."""
    import asyncio

    from forkyard.cli import output
    from forkyard.core.errors import BadInput

    if interface or command:
        if not (interface and command) or world or layer or user_model or judge_model:
            raise BadInput("write `forkyard serve --interface FILE -- COMMAND`, with your MCP server's command or URL")
        if host != "127.0.0.1":
            raise BadInput("--interface takes no --host: it listens on loopback only")
        raise Exit(_front(interface, command, port))
    from forkyard.cli import plans
    from forkyard.layers.files import read_layers
    from forkyard.service import app
    from forkyard.service.settings import ServiceSettings

    if (not user_model and (user_base_url or user_key_env)) or (not judge_model and (judge_base_url or judge_key_env)):
        raise BadInput("the user's or the judge's address and key need --user-model or --judge-model")
    worlds: dict[str, str] = {}
    for given in world or ():
        name, _, place = (
            given.partition("=") if "=" in given else (Path(given.split(":")[-1]).absolute().name, "", given)
        )
        if worlds.setdefault(name, place) != place:
            raise BadInput(f"two worlds are called {name}; name them with --world NAME=WORLD")
    chosen: dict[str, dict[str, str]] = {name: {} for name in worlds}
    for setting, value in options.pairs(option).items():
        name = setting.rpartition(".")[0] or (next(iter(worlds)) if len(worlds) == 1 else "")
        if name not in worlds:
            raise BadInput(f"--option {setting}: start it with a world's name and a dot")
        chosen[name][setting.rpartition(".")[2]] = value
    with output.validating():
        settings = ServiceSettings(
            host=host,
            port=port,
            runtime=runtime,
            worlds=worlds,
            options=chosen,
            layers=read_layers(*layer or ()),
            user_model=plans.settings(user_model, user_base_url, user_key_env, None),
            judge_model=plans.settings(judge_model, judge_base_url, judge_key_env, None),
            max_steps=max_steps,
            images=options.pairs(image, "--image"),
            max_sandboxes=max_sandboxes,
            max_episodes=max_episodes,
            lease=lease,
            advertise=advertise,
        )

    def listening(address: str) -> None:
        output.complain("serving", " ".join([address, *(f"{address}/worlds/{name}" for name in worlds)]))

    with output.warnings():
        asyncio.run(app.serve(settings, listening))


def _front(file: Path, command: list[str], port: int) -> int:
    import asyncio

    from forkyard.cli import output
    from forkyard.core.errors import BadInput
    from forkyard.improve.align.records import read_interface
    from forkyard.service.front import front
    from forkyard.service.http_front import front_http
    from forkyard.wire.addresses import is_address

    interface = read_interface(file)
    if interface.approved != interface.content:
        state = "has changed since it was approved" if interface.approved else "is not approved"
        raise BadInput(f"{file} {state}. Read it, and run `forkyard align WORLD --verify {file} --approve`")
    with output.warnings():
        if is_address(command[0]):
            if command[1:]:
                raise BadInput("give the server's URL alone, and --port before any `--`")
            return asyncio.run(front_http(interface, command[0], port, lambda at: output.complain("serving", at)))
        return asyncio.run(front(interface, command))


def proxy(
    model: Annotated[str, Option(help="Any MODEL that eval takes.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new folder for the recording.")],
    port: Annotated[int, Option(help="On loopback; 0 takes any free one.")] = 8001,
    retries: options.Retries = 2,
    base_url: options.Url = None,
    key_env: options.Key = None,
    temperature: options.Sampling = None,
    top_p: options.Sampling = None,
    max_tokens: options.MaxTokens = None,
    thinking: options.Thinking = None,
    extra_body: options.ExtraBody = "{}",
    call_format: options.CallFormat = None,
) -> None:
    """Record a harness that you start yourself: Chat Completions, Responses and Messages in front of any model."""
    import asyncio
    import os

    from forkyard.cli import output, plans
    from forkyard.reporting.blocks import count
    from forkyard.rollout import recording

    def begun(address: str, token: str) -> None:
        given = os.environ.get(recording.TOKEN_VARIABLE)
        output.complain("serving", f"{address} with {recording.TOKEN_VARIABLE if given else token} as the API key")

    with output.validating():
        sampling = {"temperature": temperature, "top_p": top_p, "max_tokens": max_tokens, "call_format": call_format}
        sampling |= {"thinking": thinking, "extra_body": plans.json_option(extra_body, "extra_body")}
        settings = plans.settings(model, base_url, key_env, None, **sampling)
        if settings is None:
            raise BadParameter("it is empty", param_hint="--model")
    with output.warnings():
        recorder = asyncio.run(recording.record(settings, out, port, retries, begun))
    left_out = ", ".join(sorted(recorder.transcript.left_out)) or "nothing"
    output.draw([f"Recorded {count(recorder.calls, 'call')} in {out}. Left out: {left_out}."])
