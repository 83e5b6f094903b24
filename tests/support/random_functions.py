"""Seeded random functions, as source text, to compare a direct call with the daemon's."""

import random
from collections.abc import Callable, Sequence
from typing import Any

# Statements on square matrices. {r} is a new variable, {a} and {b} are old ones, `k` is a number
# argument, `w` a captured matrix and `state.scale` a captured number.
COMMON = """{r} = {a} + {b}
{r} = {a} - {b} * k
{r} = {a} * state.scale
{r} = {a} / 4
{r} = {a} * w
{r} = {a} % 3
{r} = -abs({a})
{r} = ({a} > {b}) * {a}
{r} = {a}.T
{r} = {a}[0] + {b}
{r} = {a}[:, -1:] - {b}
{r} = {a}[:, :]
{r} = {a} + {b}.sum()
{r} = {a} - {b}.sum(0)
{r} = {a} * {a}.shape[0]
{r} = {a} if k > 2 else {b}
{r} = {a}.reshape(-1).reshape({b}.shape)
{r} = {a}.cumsum(1)
{r} = {a}.clip(-3, 3)
{r} = {a} ** 2
{r} = {a}; {r} += {b}
{r} = {a}; {r} *= k
{r} = {a} * 1; {r} -= w
{r} = {a}; {r}[:] = {b}""".splitlines()


def random_function(
    draw: random.Random, statements: Sequence[str], scope: dict[str, Any]
) -> tuple[Callable[..., Any], str]:
    """Of (v0, v1, k), with its text."""
    lines = []
    for count in range(2, draw.randint(3, 8)):
        a, b = (f"v{draw.randrange(count)}" for _ in range(2))
        lines.append(draw.choice(statements).format(r=f"v{count}", a=a, b=b))
    lines.append(f"return v{count}, v{draw.randrange(count)} * 1")
    text = "def function(v0, v1, k):\n" + "".join(f"    {line}\n" for line in lines)
    exec(text, scope)
    return scope["function"], text
