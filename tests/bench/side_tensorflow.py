"""The side of TensorFlow's remote eager execution in the remote section.

Its servers listen on every interface, whatever address they are given, so remote.py runs this in a
network namespace that has only loopback.
"""

import concurrent.futures
import sys
from typing import Any

import numpy as np
import tensorflow as tf
from harness import THREADS
from side import (
    IN_FLIGHT,
    XS,
    YS,
    Elsewhere,
    answer_commands,
    free_port,
    in_flight,
    separate,
    start_server,
)
from tensorflow.python.eager import context, executor

HERE = "/job:localhost/replica:0/task:0/device:CPU:0"
THERE = "/job:worker/replica:0/task:0/device:CPU:0"


def serve(address: str) -> None:
    config = tf.compat.v1.ConfigProto(
        intra_op_parallelism_threads=THREADS, inter_op_parallelism_threads=THREADS
    )
    tf.distribute.Server({"worker": [address]}, config=config).join()


def start_add(x: Any, y: Any) -> Any:
    """Of NumPy arrays. A tensor would be sent only once, and then be mirrored in the server."""
    with tf.device(THERE):
        return tf.raw_ops.AddV2(x=x, y=y)


def add(x: Any, y: Any) -> Any:
    return start_add(x, y).numpy()


def add_lists(xs: list[Any], ys: list[Any]) -> list[Any]:
    with tf.device(THERE):
        return [x + y for x, y in zip(xs, ys, strict=True)]


def add_lists_and_return(xs: list[Any], ys: list[Any]) -> list[Any]:
    """The function brings the sums back, which saves asking for each in turn."""
    sums = add_lists(xs, ys)
    with tf.device(HERE):
        return [tf.identity(each) for each in sums]


def traced(function: Any, count: int) -> Any:
    specs = [tf.TensorSpec(XS[0].shape)] * count
    concrete = tf.function(function, autograph=False).get_concrete_function(specs, specs)
    # The checked entry spends longer on matching 2,000 arguments than the call takes.
    return lambda tensors: concrete._call_flat(tensors, [])


def main() -> None:
    address = f"127.0.0.1:{free_port()}"
    start_server(sys.executable, "-B", __file__, address)
    tf.config.threading.set_intra_op_parallelism_threads(THREADS)
    tf.config.threading.set_inter_op_parallelism_threads(THREADS)
    tf.config.experimental_connect_to_host(address)
    xs, ys = separate(XS), separate(YS)
    threads = concurrent.futures.ThreadPoolExecutor(IN_FLIGHT)
    asynchronous = executor.new_executor(enable_async=True)
    one, returning, staying = (
        traced(add_lists_and_return, 1),
        traced(add_lists_and_return, len(xs)),
        traced(add_lists, len(xs)),
    )
    with tf.device(THERE):
        operands = [tf.identity(each) for each in xs + ys]
    kept: list[Any] = []

    def call(function: Any, arrays: list[Any]) -> list[Any]:
        return [each.numpy() for each in function([tf.constant(array) for array in arrays])]

    def pipelined() -> list[Any]:
        with context.executor_scope(asynchronous):
            return in_flight(start_add, lambda sum: sum.numpy(), xs, ys)

    def add_kept() -> None:
        with tf.device(THERE):
            kept[:] = staying(operands)
        kept[-1].numpy()  # Shows that the function has ended.

    answer_commands(
        f"TensorFlow {tf.__version__}",
        {
            "one": {
                "an eager op": lambda: add(xs[0], ys[0]),
                "a tf.function": lambda: call(one, [xs[0], ys[0]]),
            },
            "in_flight": {
                "asynchronous eager ops": pipelined,
                "eager ops from threads": lambda: list(threads.map(add, xs, ys)),
            },
            "separate": {"one tf.function": lambda: call(returning, xs + ys)},
            "packed": {"stacking": lambda: list(add(np.stack(xs), np.stack(ys)))},
            "stacked": {"stacked": lambda: add(XS, YS)},
            "kept": {"kept, in one tf.function": Elsewhere(add_kept, lambda: kept)},
        },
    )


if __name__ == "__main__":
    if sys.argv[1:]:
        serve(sys.argv[1])
    else:
        main()
