"""Turns Dynamo's exceptions into opmux's, with the user's line and the way out."""

import os
import re

import torch

from opmux._ops import OPS
from opmux.errors import Error, InvalidArgument, TraceError

_NOT_THE_USERS = os.path.dirname(torch.__file__) + os.sep, os.path.dirname(__file__) + os.sep


def translate(name: str, error: Exception) -> Error:
    cause = getattr(error, "inner_exception", error)
    if isinstance(cause, Error):
        return cause
    text = str(cause).partition("\nfrom user code:")[0]
    lines = [line.strip().removeprefix("Explanation: ") for line in text.strip().splitlines()[:2]]
    lines = [line.rstrip(".") for line in lines if line.rstrip(":") not in ("", "Explanation")]
    if len(lines) < 2 or "Observed exception" in lines:  # The cause is then further down.
        lines[1:] = re.findall("Developer debug context: (.+)", text)[:1]
    why = ". ".join(lines)
    frames = [f"{each.filename}:{each.lineno}" for each in getattr(error, "real_stack", None) or ()]
    users = [each for each in frames if not each.startswith(_NOT_THE_USERS)]
    where = f" at {users[-1]}" if users else ""
    if "got RuntimeError(" in why or "got IndexError(" in why:
        return InvalidArgument(f"PyTorch refuses a step of {name}{where}: {why}")
    method = next((each for each in OPS if f"attribute '{each}'" in text), None)
    advice = f"use opmux.ops.{method}" if method else "move that step out of the function"
    if any("distributions" in each for each in frames):
        advice = "give the distribution validate_args=False"
    if "as_subclass" in why:  # Such as torchvision's tv_tensors.Image.
        advice = "pass a plain tensor, which x.as_subclass(torch.Tensor) gives"
    return TraceError(
        f"PyTorch cannot capture {name} as one graph{where}: {why}. To go on, {advice}, or use "
        'torch.compile(backend="opmux"), which leaves such steps to PyTorch'
    )
