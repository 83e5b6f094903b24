"""torch.distributed.rpc's side of the remote section. Its argument is "tcp" or "shm"."""

import os
import sys
from pathlib import Path
from typing import Any

import torch
from harness import THREADS
from side import XS, YS, Elsewhere, answer_commands, in_flight, separate, start_server
from torch.distributed import rpc

SERVER = "server"
Tensors = list[torch.Tensor]
kept: list[Tensors] = []


def add_lists(xs: Tensors, ys: Tensors) -> Tensors:
    torch._foreach_add_(xs, ys)  # The server's copies are its own to overwrite.
    return xs


def keep(xs: Tensors, ys: Tensors) -> None:
    kept[:] = xs, ys, []


def add_kept() -> None:
    kept[2] = torch._foreach_add(kept[0], kept[1])


def kept_sums() -> Tensors:
    return kept[2]


def join(name: str, transport: str) -> None:
    os.environ["TP_SOCKET_IFNAME"] = os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(THREADS)
    options = rpc.TensorPipeRpcBackendOptions(
        num_worker_threads=THREADS,
        init_method=Path("store").resolve().as_uri(),  # A TCP store would listen everywhere.
        rpc_timeout=0,  # None, which also spares it the bookkeeping.
        # Left to itself, TensorPipe takes shared memory between processes of one host.
        **({"_transports": ["uv"], "_channels": ["basic"]} if transport == "tcp" else {}),
    )
    rpc.init_rpc(name, rank=int(name == SERVER), world_size=2, rpc_backend_options=options)


def main(transport: str, role: str = "client") -> None:
    if role == SERVER:
        join(SERVER, transport)
        rpc.shutdown()  # It serves until the client has ended.
        return
    start_server(sys.executable, "-B", __file__, transport, SERVER)
    join("client", transport)
    server = rpc.get_worker_info(SERVER)
    xs, ys = ([torch.from_numpy(row) for row in separate(matrix)] for matrix in (XS, YS))
    whole = torch.from_numpy(XS.copy()), torch.from_numpy(YS.copy())

    def call(function: Any, *arguments: Any) -> Any:
        return rpc.rpc_sync(server, function, arguments)

    def start(x: torch.Tensor, y: torch.Tensor) -> Any:
        return rpc.rpc_async(server, torch.add, (x, y))

    def packed() -> Tensors:
        return list(call(torch.add, torch.stack(xs), torch.stack(ys)).unbind())

    call(keep, xs, ys)
    over = {"tcp": "TCP", "shm": "its shared-memory transport"}[transport]
    answer_commands(
        f"PyTorch {torch.__version__} with TensorPipe",
        {
            "one": {f"rpc_sync over {over}": lambda: call(torch.add, xs[0], ys[0])},
            "in_flight": {
                f"rpc_async over {over}": lambda: in_flight(start, lambda f: f.wait(), xs, ys)
            },
            "separate": {f"foreach on lists over {over}": lambda: call(add_lists, xs, ys)},
            "packed": {f"stacking, over {over}": packed},
            "stacked": {f"stacked, over {over}": lambda: call(torch.add, *whole)},
            "kept": {
                f"kept, over {over}": Elsewhere(lambda: call(add_kept), lambda: call(kept_sums))
            },
        },
    )
    rpc.shutdown()


if __name__ == "__main__":
    main(*sys.argv[1:])
