"""An agent whose tool is a local function. Its answer is another in every live run."""

import random
import sys
from dataclasses import dataclass

import retape


@dataclass
class Stock:
    item: str
    count: int


@retape.boundary("state")
def count_stock(item: str) -> Stock:
    return Stock(item, random.randrange(1_000_000))


print(retape.now(), retape.uuid4(), count_stock(sys.argv[1] if sys.argv[1:] else "bolt"))
