"""From the options that the commands which play share to a Plan."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from forkyard.cli import options, output
from forkyard.core.errors import BadInput
from forkyard.core.records import explain
from forkyard.core.schemas import parse_json
from forkyard.layers.files import Spec, read_layers
from forkyard.models.prices import Price
from forkyard.models.settings import ModelSettings
from forkyard.rollout.manifest import Plan
from forkyard.rollout.store import FILE, read_run


def from_options(world: str, given: Mapping[str, Any]) -> Plan:
    sampling = {name: json_option(given[name], name) for name in ("extra_body", "vision") if given[name] is not None}
    sampling |= {
        name: given[name] for name in ("temperature", "top_p", "top_k", "max_tokens", "thinking", "call_format")
    }
    model, url, key = given["model"], given["base_url"], given["key_env"]
    if given["price"] and not model:
        raise BadInput("--price is for --model. An agent's calls to a model of its own are not seen, so have no price")

    def other(role: str) -> ModelSettings | None:
        # With only a user's or judge's model, the plain --base-url and --key-env are for those.
        own_url = given[f"{role}_base_url"] or (None if model else url)
        own_key = given[f"{role}_key_env"] or (None if model else key)
        name = given[f"{role}_model"] or (model if own_url or own_key or given[f"{role}_price"] else None)
        return settings(name, own_url, own_key, given[f"{role}_price"])

    same = ("agent", "k", "split", "seed", "max_seconds", "concurrency", "retries", "max_cost")
    with output.validating():
        return Plan(
            world=world,
            options=options.pairs(given["option"]),
            layers=tuple(layers_in(given["layer"] or ())),
            model=settings(model, url, key, given["price"], **sampling),
            user_model=other("user"),
            judge_model=other("judge"),
            executor=given.get("executor", "local"),
            tasks=tuple(given["task"] or ()),
            **{name: given[name] for name in same},
            **({"max_steps": given["max_steps"]} if given["max_steps"] else {}),
        )


def layers_in(sources: Iterable[str | Path]) -> Iterator[Spec]:
    """Each is a layer file, or a run that stands for the layers that it was played with."""
    for source in map(Path, sources):
        if (source / FILE).is_file():
            with read_run(source) as store:
                layers = store.manifest.plan.layers
            if not layers:
                raise BadInput(f"--layer {source}: that run was played without layers")
            yield from layers
        else:
            yield from read_layers(source)


def json_option(text: str, name: str) -> Any:
    try:
        return parse_json(text)
    except ValueError as error:
        raise BadInput(f"--{name.replace('_', '-')} is not valid JSON: {error}") from None


def designer(given: Mapping[str, Any]) -> ModelSettings | None:
    name, *rest = (given[f"designer_{part}"] for part in ("model", "base_url", "key_env", "price"))
    if not name and any(rest):
        raise BadInput("the designer's address, key and price need --designer-model")
    with output.validating():
        return settings(name, *rest)


def settings(
    name: str | None, url: str | None, key: str | None, price: str | None, **more: Any
) -> ModelSettings | None:
    if not name:
        return None
    try:
        return ModelSettings(name=name, base_url=url, key_env=key, price=Price.parse(price) if price else None, **more)
    except ValidationError as error:
        raise BadInput(re.sub("^name:", "the model", explain(error))) from None
