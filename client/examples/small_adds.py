"""A thousand small adds in one prepared call. Start opmuxd, set OPMUX_MEMORY_SOCKET, and run it."""

from collections.abc import Sequence
from typing import Any

import torch

import opmux


@opmux.function
def add_all(xs: Sequence[Any], ys: Sequence[Any]) -> list[Any]:
    return [x + y for x, y in zip(xs, ys, strict=True)]


class SmallAdds:
    def __init__(self, mux: opmux.Client, count: int = 1000, length: int = 256) -> None:
        self.xs = [mux.share(torch.randn(length)) for _ in range(count)]
        self.ys = [mux.share(torch.randn(length)) for _ in range(count)]
        self.sums = [mux.empty(length, torch.float32) for _ in range(count)]
        self.run = mux.prepare(add_all, self.xs, self.ys, out=self.sums)


if __name__ == "__main__":
    adds = SmallAdds(opmux.connect())
    for _ in range(3):
        adds.run()  # It reads the tensors afresh each time.
        print(adds.xs[0][0].item(), "+", adds.ys[0][0].item(), "=", adds.sums[0][0].item())
        adds.xs[0] += 1
