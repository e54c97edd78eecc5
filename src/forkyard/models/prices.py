"""What tokens cost."""

from typing import Self

from pydantic import Field

from forkyard.core.errors import BadInput
from forkyard.core.messages import Usage
from forkyard.core.records import Record

_WRITE_MARKUP = 1.25  # what Anthropic and OpenAI charge for the cache writes that they count


class Price(Record):
    """Dollars for a million tokens."""

    input: float = Field(ge=0, allow_inf_nan=False)
    output: float = Field(ge=0, allow_inf_nan=False)
    cached: float | None = Field(default=None, ge=0, allow_inf_nan=False)  # read from a prompt cache
    cache_written: float | None = Field(default=None, ge=0, allow_inf_nan=False)

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            numbers = [float(part.strip(" $")) for part in text.split(",")]
            return cls(**dict(zip(list(cls.model_fields)[: len(numbers)], numbers, strict=True)))
        except ValueError:
            form = "INPUT,OUTPUT[,CACHED[,CACHE_WRITE]]"
            raise BadInput(f"{text!r} is not a price: give {form} in dollars a million tokens") from None

    def as_option(self) -> str:
        """The text that `parse` reads as the same prices."""
        cached = self.input if self.cached is None and self.cache_written is not None else self.cached
        return ",".join(str(part) for part in (self.input, self.output, cached, self.cache_written) if part is not None)

    def of(self, usage: Usage) -> float:
        cached = self.input if self.cached is None else self.cached
        written = self.input * _WRITE_MARKUP if self.cache_written is None else self.cache_written
        plain = max(0, usage.input - usage.cached - usage.cache_written)
        prompt = plain * self.input + usage.cached * cached + usage.cache_written * written
        return (prompt + usage.output * self.output) / 1e6
