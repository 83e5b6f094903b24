"""Many small adds, from C++ and from Python, beside PyTorch eager."""

from collections.abc import Iterator

import small_adds as example
import torch
import work
from daemon import Daemon
from harness import Calls, check_agreement, race, timer_of
from report import Row, beside


def adds_rows() -> Iterator[Row]:
    with Daemon() as daemon, daemon.connect() as mux, Calls("shared") as calls:
        with torch.inference_mode(False):
            adds = example.SmallAdds(mux)
        sums = [x + y for x, y in zip(adds.xs, adds.ys, strict=True)]
        check_agreement("adds", torch.cat(adds.run()).numpy(), torch.cat(sums).numpy())
        others = {
            "from C++, prepared, with a response": calls.timer("respond"),
            "from C++, not prepared": calls.timer("build"),
            "from Python, prepared": timer_of(adds.run),
        }
        times = work.small_adds("cpu").race(calls, others, rounds=15)
        yield beside("1,000 adds from C++, prepared", times[""], "eager", times["eager"])
        for name in others:
            yield beside(f"1,000 adds {name}", times[name], "eager", times["eager"])

        x, y, z = adds.xs[0].clone(), adds.ys[0].clone(), sums[0]
        lone = {"": lambda: mux.run("add", x, y), "eager": lambda: torch.add(x, y, out=z)}
        check_agreement("add", lone[""]().numpy(), lone["eager"]().numpy())
        one = race({name: timer_of(side) for name, side in lone.items()})
        yield beside("One add from Python", one[""], "eager", one["eager"])
