"""AdamW with gradient clipping and an EMA, in one call that works in place in shared memory.

All state is in the job's own memory, so training goes on after the daemon has restarted.
"""

from collections.abc import Iterable
from typing import Any

import torch

import opmux


@opmux.function
def update(state: Any, *, lr: float, step: int, **fixed: float) -> None:
    beta1, beta2 = fixed["beta1"], fixed["beta2"]
    norm = torch.stack([grad.norm() for _, grad, *_ in state]).norm()
    clip = (fixed["max_norm"] / (norm + 1e-6)).clamp(max=1)
    for weight, grad, mean, square, average in state:
        grad = grad * clip
        mean.lerp_(grad, 1 - beta1)
        square.mul_(beta2).addcmul_(grad, grad, value=1 - beta2)
        spread = square.sqrt() * (1 - beta2**step) ** -0.5 + fixed["eps"]
        weight.mul_(1 - lr * fixed["weight_decay"])
        weight.addcdiv_(mean, spread, value=-lr / (1 - beta1**step))
        average.lerp_(weight, 1 - fixed["ema_decay"])


SETTINGS = {
    "beta1": 0.9,
    "beta2": 0.999,
    "eps": 1e-8,
    "weight_decay": 0.01,
    "max_norm": 1.0,
    "ema_decay": 0.999,
}


class AdamW:
    def __init__(self, mux: opmux.Client, weights: Iterable[torch.Tensor], lr: float) -> None:
        self.lr, self.steps = lr, 0
        self.state = []
        for weight in weights:
            grad, mean, square = (mux.share(torch.zeros_like(weight)) for _ in range(3))
            weight.data, weight.grad = mux.share(weight), grad  # backward() adds to that in place.
            self.state.append((weight, grad, mean, square, mux.share(weight)))
        with torch.no_grad():
            self.update = mux.prepare(update, self.state, lr=lr, step=1, **SETTINGS)

    def step(self) -> None:
        for weight, grad, *_ in self.state:
            if weight.grad is not grad:  # model.zero_grad() drops it, and backward() makes another.
                weight.grad = grad.copy_(weight.grad)
        self.update(lr=self.lr, step=self.steps + 1)
        self.steps += 1

    def zero_grad(self) -> None:
        torch._foreach_zero_([grad for _, grad, *_ in self.state])


if __name__ == "__main__":
    model = torch.nn.Sequential(torch.nn.Linear(8, 64), torch.nn.GELU(), torch.nn.Linear(64, 1))
    optimizer = AdamW(opmux.connect(), model.parameters(), lr=1e-2)
    for step in range(301):
        x = torch.randn(256, 8)
        loss = (model(x) - x.norm(dim=1, keepdim=True)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 100 == 0:
            print(f"step {step}: loss {loss.item():.4f}")
