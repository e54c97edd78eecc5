"""What tokens cost."""

from typing import Self

from pydantic import Field

from forkyard.core.errors import BadInput
from forkyard.core.messages import Usage
from forkyard.core.records import Record


class Price(Record):
    """Dollars for a million tokens."""

    input: float = Field(ge=0, allow_inf_nan=False)
    output: float = Field(ge=0, allow_inf_nan=False)
    cached: float | None = Field(default=None, ge=0, allow_inf_nan=False)

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            numbers = [float(part.strip(" $")) for part in text.split(",")]
            return cls(**dict(zip(("input", "output", "cached")[: len(numbers)], numbers, strict=True)))
        except ValueError:
            raise BadInput(f"{text!r} is not a price: give INPUT,OUTPUT[,CACHED] in dollars a million tokens") from None

    def of(self, usage: Usage) -> float:
        cached = self.input if self.cached is None else self.cached
        return ((usage.input - usage.cached) * self.input + usage.cached * cached + usage.output * self.output) / 1e6
