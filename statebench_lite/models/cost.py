"""What requests cost, and a cap that counts those still in flight."""

import math
from dataclasses import dataclass

from statebench_lite.errors import InputError, check_range


def as_dollars(amount: float) -> str:
    """Small sums get more digits."""
    return f"${amount:,.2f}" if amount >= 0.1 else f"${amount:.4f}"


@dataclass
class Meter:
    """A request reserves its highest possible cost before it is sent, and is settled after."""

    price: tuple[float, float] | None = None  # dollars per million tokens, in and out
    budget: float | None = None
    spent: float = 0.0
    reserved: float = 0.0
    estimated: int = 0  # requests that were charged at their bound
    stopped: bool = False

    def __post_init__(self) -> None:
        price = (0, 0) if self.price is None else self.price
        if len(price) != 2 or not all(0 <= x < math.inf for x in price):
            raise InputError("--price takes IN,OUT in dollars per million tokens, such as 3,15")
        if self.budget is not None:
            check_range("the budget", self.budget, 0, 10**9)
            if self.price is None:
                raise InputError("--budget needs --price IN,OUT, in dollars per million tokens")

    def dollars(self, input_tokens: int, output_tokens: int) -> float:
        """What so many tokens cost. Without a price, nothing."""
        price_in, price_out = self.price or (0, 0)
        return (input_tokens * price_in + output_tokens * price_out) / 1e6

    def reserve(self, most: float) -> bool:
        """Sets aside a request's highest possible cost, if the budget has room for it."""
        if self.budget is not None and self.spent + self.reserved + most > self.budget + 1e-12:
            return False
        self.reserved += most
        return True

    def settle(self, most: float, cost: float | None) -> None:
        """Turns a reservation into what the request did cost. If that is unknown, it is `most`."""
        self.reserved -= most
        self.spent += most if cost is None else cost
        self.estimated += cost is None and most > 0
