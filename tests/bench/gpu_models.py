"""Models on a GPU, for one caller and for many, beside PyTorch eager on the same card.

Both sides take their inputs from the host's memory, and return their results there.
"""

import contextlib
import functools
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import crowd
import torch
from daemon import Daemon
from harness import Array, race, timer_of
from model_works import OP, Work, works
from report import Row, beside, beside_rate, comparison
from shared_models import MODELS, SharedModel
from sharing import CALLERS, ROUNDS, SECONDS, through_opmux


def _eager(module: torch.nn.Module, device: str, inputs: list[Array]) -> Any:
    with torch.inference_mode():
        return module(*(torch.from_numpy(each).to(device) for each in inputs)).cpu()


def lone_rows(api: str, device: str, chosen: Iterable[Work]) -> Iterator[Row]:
    """`api` is opmux's, and `device` PyTorch's."""
    for work in chosen:
        with Daemon(f"--devices={api}") as daemon, daemon.connect() as mux:
            mux.register(OP, work.network.module, *work.network.inputs(2, work.size))
            module = work.network.module.to(device)
            for rows in work.rows:
                inputs = work.inputs(rows)
                ours = functools.partial(mux.options(device="gpu").run, OP, *inputs)
                theirs = functools.partial(_eager, module, device, inputs)
                work.check({"opmux": ours, "eager": theirs})
                times = race({"": timer_of(ours), "eager": timer_of(theirs)})
                yield beside(f"{work.label} at {rows}", times[""], "eager", times["eager"])


def crowd_rows(
    api: str, device: str, labels: Iterable[str], callers: int = CALLERS, rounds: int = ROUNDS
) -> Iterator[Row]:
    """These models are large enough that the daemon puts them on its GPU by itself."""
    for label in labels:
        with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
            model = SharedModel(label, Path(folder))
            ours, _ = through_opmux(stack, model, f"--devices={api}")
            sides = {"": ours, "eager": crowd.Crowd(stack, model, "PyTorch", device)}
            turns = {k: functools.partial(v.turn, callers, SECONDS) for k, v in sides.items()}
            seen = crowd.race(turns, rounds)
            yield beside_rate(label, seen[""].rate, "eager in each", seen["eager"].rate)


def section() -> None:
    torch.backends.cudnn.allow_tf32 = False
    card = torch.cuda.get_device_name()
    with torch.inference_mode(False):
        comparison(f"Whole models on {card}, call included", lone_rows("cuda", "cuda", works()))
        comparison(
            f"{CALLERS} processes that share a model on {card}", crowd_rows("cuda", "cuda", MODELS)
        )
