"""How many replicas a traffic target takes, and what they cost."""

import math
import re
from dataclasses import dataclass
from typing import Literal, Self

from enginesweep.core.errors import BadInput
from enginesweep.core.result_rows import Row

HOURS_PER_MONTH = 730

_SECONDS = {"s": 1, "min": 60, "h": 3600, "day": 86_400, "month": 3600 * HOURS_PER_MONTH}
_TARGET = re.compile(
    r"(?P<amount>\d+(\.\d+)?(e\d)?) ?(?P<size>[kmb]?) ?"
    r"(?:(?P<users>users?)|(?P<unit>tokens?|requests?|req)(?:/| per )(?P<per>s|min|h|day|month))?"
)


@dataclass(frozen=True)
class Fleet:
    replicas: int
    machines: int | None
    usd_per_month: float | None
    """Of whole machines, all month. None, as are the machines, if the price is unknown."""


@dataclass(frozen=True)
class Traffic:
    amount: float
    unit: Literal["tokens/s", "requests/s", "users"]

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads a target such as '20 requests/s'. A bare number counts output tokens a second."""
        spelt = text.strip().lower().replace("rps", "requests/s").replace("tps", "tokens/s")
        if not (found := _TARGET.fullmatch(spelt)) or not 0 < float(found["amount"]) < 1e18:
            raise BadInput(
                f"--traffic: cannot read '{text}'. Write it as in '500 tokens/s', '20 requests/s', "
                "'2B tokens/month' or '100 users'."
            )
        amount = float(found["amount"]) * 1000 ** " kmb".index(found["size"] or " ")
        if found["users"]:
            return cls(amount, "users")
        amount /= _SECONDS[found["per"] or "s"]
        return cls(amount, "requests/s" if "req" in (found["unit"] or "") else "tokens/s")

    def __str__(self) -> str:
        return f"{self.amount:,.6g} {self.unit.replace('tokens', 'output tokens')}"

    def _capacity(self, row: Row) -> float | None:
        tokens, requests = (row.metrics.get(n) for n in ("output_tokens_per_s", "requests_per_s"))
        if self.unit == "users":
            return row.concurrency
        if self.unit == "tokens/s":
            return tokens or (requests and row.output_tokens and requests * row.output_tokens)
        return requests or (tokens and row.output_tokens and tokens / row.output_tokens)

    def fleet(self, row: Row) -> Fleet | None:
        """Returns the fleet at the row's load, with no spare, or None if the row does not tell."""
        if not (capacity := self._capacity(row)):
            return None
        replicas = max(1, math.ceil(round(min(self.amount / capacity, 1e18), 9)))
        if (price := row.setup.price) is None:
            return Fleet(replicas, None, None)
        machines = math.ceil(replicas / price.replicas_per_machine)
        return Fleet(replicas, machines, machines * price.usd_per_hour * HOURS_PER_MONTH)
