"""AdamW with gradient clipping and an EMA, as a torch.optim.Optimizer that works in shared memory.

Run as a program, it teaches a small network scikit-learn's handwritten digits. All state is in the
job's own memory, so training goes on after the daemon has restarted.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

import opmux

SETTINGS: dict[str, Any] = {
    "betas": (0.9, 0.999),
    "eps": 1e-8,
    "weight_decay": 0.01,
    "max_norm": 1.0,
    "ema_decay": 0.999,
}
STATE = "exp_avg", "exp_avg_sq", "ema"


@opmux.function
def update(tensors: list[torch.Tensor], numbers: torch.Tensor) -> None:
    """The numbers come in a tensor, so that one capture serves every step and every setting."""
    weight, grad, mean, square, average = tensors
    clip, rest1, beta2, rest2, unbias, eps, decay, step_size, rest_ema = numbers
    grad = grad * clip
    mean.lerp_(grad, rest1)
    square.mul_(beta2).add_(grad * grad * rest2)
    weight.mul_(decay).sub_(mean * step_size / (square.sqrt() * unbias + eps))
    average.lerp_(weight, rest_ema)


class Flat:
    """Parameters of one dtype, end to end in shared memory, as are their gradients and state."""

    def __init__(self, mux: opmux.Client, weights: list[torch.Tensor]) -> None:
        self.weights = weights
        self.edges = [0, *itertools.accumulate(each.numel() for each in weights)]
        self.buffers = [mux.empty(self.edges[-1], weights[0].dtype) for _ in range(5)]
        self.addresses = [[each[at:].data_ptr() for each in self.buffers] for at in self.edges]

    def place(self, index: int, buffer: int, tensor: torch.Tensor) -> torch.Tensor:
        """The tensor itself if it lies in its place in that buffer, and else a copy that does."""
        if tensor.data_ptr() == self.addresses[index][buffer]:
            return tensor
        view = self.buffers[buffer][self.edges[index] : self.edges[index + 1]].view(tensor.shape)
        # With a storage of its own, so that saving one tensor does not save them all.
        return torch.from_dlpack(view.copy_(tensor))

    def stretches(self, steps: list[int | None]) -> Iterator[tuple[int, list[torch.Tensor]]]:
        """Neighbours that are at the same step are updated as one tensor. None skips one."""
        for step, members in itertools.groupby(range(len(steps)), steps.__getitem__):
            found = list(members)
            start, end = self.edges[found[0]], self.edges[found[-1] + 1]
            if step is not None:
                yield step, [buffer[start:end] for buffer in self.buffers]


class AdamW(torch.optim.Optimizer):
    """As torch.optim.AdamW, after clip_grad_norm_ over all groups. `state[p]["ema"]` is the EMA.

    `zero_grad(set_to_none=False)` keeps the gradients in shared memory, which saves a copy.
    """

    def __init__(
        self, mux: opmux.Client, params: Iterable[Any], lr: float, **settings: Any
    ) -> None:
        super().__init__(params, {"lr": lr, **SETTINGS, **settings})
        self.mux = mux
        self.flats: dict[tuple[int, ...], Flat] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "mux": self.mux, "flats": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:  # A checkpoint of PyTorch's own AdamW lacks two settings.
            group.update(self.defaults | group)

    def _flats(self, group: dict[str, Any]) -> Iterator[Flat]:
        unique = dict.fromkeys(group["params"])  # A tied parameter may be listed twice.
        for dtype in dict.fromkeys(each.dtype for each in unique):
            weights = [each for each in unique if each.dtype is dtype]
            key = (id(dtype), *map(id, weights))
            if key not in self.flats:
                self.flats[key] = Flat(self.mux, weights)
            yield self.flats[key]

    def _adopt(self, flat: Flat, index: int) -> int | None:
        """Moves what is not in its place, as after load_state_dict. Gives the coming step."""
        weight = flat.weights[index]
        if weight.grad is None:
            return None
        if (placed := flat.place(index, 0, weight)) is not weight:
            weight.data = placed
        weight.grad = flat.place(index, 1, weight.grad)
        state = self.state[weight]
        for buffer, name in enumerate(STATE, 2):
            if name not in state:
                state[name] = weight.detach().clone() if name == "ema" else torch.zeros_like(weight)
            state[name] = flat.place(index, buffer, state[name])
        return int(state.get("step", 0)) + 1

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        work, stepped = [], []
        for group in self.param_groups:
            for flat in self._flats(group):
                steps = [self._adopt(flat, index) for index in range(len(flat.weights))]
                work += [(group, *each) for each in flat.stretches(steps)]
                stepped += [each for each in zip(flat.weights, steps, strict=True) if each[1]]
        if not work:
            return loss
        norm = torch.stack(self.mux.map("norm", [tensors[1] for *_, tensors in work])).norm().item()
        numbers = [_numbers(group, step, norm, tensors[0].dtype) for group, step, tensors in work]
        self.mux.map(update, [tensors for *_, tensors in work], numbers)
        for weight, step in stepped:
            self.state[weight]["step"] = step
        torch.autograd.graph.increment_version([weight for weight, _ in stepped])
        return loss


def _numbers(group: dict[str, Any], step: int, norm: float, dtype: torch.dtype) -> torch.Tensor:
    (beta1, beta2), lr = group["betas"], float(group["lr"])
    numbers = [min(group["max_norm"] / (norm + 1e-6), 1), 1 - beta1, beta2, 1 - beta2]
    numbers += (1 - beta2**step) ** -0.5, group["eps"], 1 - lr * group["weight_decay"]
    numbers += lr / (1 - beta1**step), 1 - group["ema_decay"]
    return torch.tensor(numbers, dtype=torch.promote_types(dtype, torch.float32))


if __name__ == "__main__":
    from sklearn.datasets import load_digits

    torch.manual_seed(0)
    pixels, digits = map(torch.from_numpy, load_digits(return_X_y=True))
    pixels = pixels.float() / 16
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.GELU(), torch.nn.Linear(64, 10))
    optimizer = AdamW(opmux.connect(), model.parameters(), lr=1e-2)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 300)
    for step in range(301):
        batch = torch.randint(1500, (256,))
        loss = torch.nn.functional.cross_entropy(model(pixels[batch]), digits[batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 100 == 0:
            right = (model(pixels[1500:]).argmax(1) == digits[1500:]).float().mean()
            print(f"step {step}: loss {loss.item():.4f}, held-out accuracy {right:.3f}")
