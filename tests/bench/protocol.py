"""The inference protocol under NVIDIA's perf_analyzer, beside Triton, and beside ExecuteBatch."""

import contextlib
import csv
import functools
import json
import os
import re
import shutil
import statistics
import subprocess
import tempfile
import urllib.request
from pathlib import Path

import numpy as np
from daemon import Daemon
from harness import BIN, check_agreement
from report import beside_rate, comparison
from shared_models import SharedModel
from sharing import start_triton

CONCURRENCY, ROUNDS = 16, 3
ANALYZER = BIN.parent / "tools" / "bench-perf-analyzer"


def _rate(folder: Path, protocol: str, address: str, model: str, asynchronous: bool) -> float:
    """From three windows of half a second. It takes the inputs' shapes from the server."""
    (libraries,) = ANALYZER.glob("lib/python3*/site-packages/nvidia/cuda_runtime/lib")
    command = [f"{ANALYZER}/bin/perf_analyzer", "-i", protocol, "-u", address, "-m", model]
    command += [f"--concurrency-range={CONCURRENCY}", "--measurement-interval=500"]
    command += ["--stability-percentage=999", "-f", f"{folder}/report.csv"]
    variables = os.environ | {"LD_LIBRARY_PATH": str(libraries), "no_proxy": "*"}
    subprocess.check_output([*command, "--async" if asynchronous else "--sync"], env=variables)
    (row,) = csv.DictReader((folder / "report.csv").read_text().splitlines())
    return float(row["Inferences/Second"])


def _check(model: SharedModel, address: str, name: str) -> None:
    x = np.load(model.folder / "inputs.npz")["x"]
    body = {"inputs": [{"name": "x", "datatype": "FP32", "shape": x.shape, "data": x.tolist()}]}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(
        f"http://{address}/v2/models/{name}/infer", json.dumps(body).encode()
    ) as reply:
        (y,) = json.load(reply)["outputs"]
    check_agreement(
        name, np.array(y["data"], np.float32).reshape(y["shape"]), model.reference(x)[0]
    )


def protocol_section() -> None:
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        model = SharedModel("MLP", folder)
        (folder / "models/mlp/1").mkdir(parents=True)
        shutil.copy(model.path, folder / "models/mlp/1")
        daemon = stack.enter_context(Daemon(f"--ops_dir={folder}/models", "--http=127.0.0.1:0"))
        ours = daemon.address, re.findall(r"HTTP on http://(\S+)", daemon.log())[0]
        addresses, ways = start_triton(stack, model)
        theirs, settings = addresses.split(","), sorted({way.split(":")[1] for way in ways})
        for address, name in [(ours[1], "mlp"), *((theirs[1], each) for each in settings)]:
            _check(model, address, name)

        rows = []
        for i, protocol in enumerate(("gRPC", "HTTP")):
            turns = []
            for address, names in (ours[i], ["mlp"]), (theirs[i], settings):
                choices = [
                    functools.partial(_rate, folder, protocol, address, name, asynchronous)
                    for name in names
                    for asynchronous in (False, True)
                ]
                turns.append(max(choices, key=lambda choice: choice()))
            rates = zip(*([turn() for turn in turns] for _ in range(ROUNDS)), strict=True)
            mine, other = map(statistics.median, rates)
            work = f"perf_analyzer over {protocol}, {CONCURRENCY} at once"
            rows.append(beside_rate(work, mine, "Triton's Python backend", other))
        seen = json.loads(subprocess.check_output([BIN / "infer_bench", daemon.address]))
    for count in 1, CONCURRENCY:
        work, batch = f"ModelInfer from C++, {count} at once", seen[f"batch_{count}"]
        rows.append(beside_rate(work, seen[f"infer_{count}"], "ExecuteBatch", batch))
    comparison("The MLP policy through the inference protocol", rows)
