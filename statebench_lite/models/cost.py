"""What requests cost, and a cap that counts those still in flight."""

import math
from dataclasses import dataclass

from statebench_lite.errors import InputError, check_range
from statebench_lite.records import Reply


def as_dollars(amount: float) -> str:
    """Small sums get more digits."""
    return f"${amount:,.2f}" if amount >= 0.1 else f"${amount:.4f}"


@dataclass
class Meter:
    price: tuple[float, float] | None = None  # dollars per million tokens, in and out
    budget: float | None = None
    spent: float = 0.0
    reserved: float = 0.0
    estimated: int = 0  # replies without token counts, which are charged at their bound
    stopped: bool = False

    def __post_init__(self) -> None:
        if self.price is not None and (
            len(self.price) != 2 or not all(0 <= x < math.inf for x in self.price)
        ):
            raise InputError("--price takes IN,OUT in dollars per million tokens, such as 3,15")
        if self.budget is not None:
            check_range("the budget", self.budget, 0, 10**9)
            if self.price is None:
                raise InputError("--budget needs --price IN,OUT, in dollars per million tokens")

    def dollars(self, input_tokens: int, output_tokens: int) -> float:
        return (
            (input_tokens * self.price[0] + output_tokens * self.price[1]) / 1e6
            if self.price
            else 0.0
        )

    def reserve(self, most: float) -> bool:
        """Sets aside a request's highest possible cost, if the budget has room for it."""
        if self.budget is not None and self.spent + self.reserved + most > self.budget + 1e-12:
            return False
        self.reserved += most
        return True

    def settle(self, most: float, reply: Reply, may_be_billed: bool = False) -> None:
        """Turns a reservation into what the reply did cost. A request that the service turned down costs nothing."""
        self.reserved -= most
        if reply.input_tokens is not None and (reply.output_tokens is not None or reply.logprobs):
            self.spent += self.dollars(reply.input_tokens, reply.output_tokens or 0)
        elif self.price and (may_be_billed or reply.reply_status not in ("error", "too_long")):
            self.spent += most
            self.estimated += 1
