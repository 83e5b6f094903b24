"""A daemon with a Triton model repository, and plain ways to call it."""

import contextlib
import http.client
import json
import socket

import numpy as np
import onnx_files
from daemon import Daemon, fetch

DATATYPES = {
    "FP32": ("float", np.float32),
    "FP64": ("double", np.float64),
    "FP16": ("float16", np.float16),
    "INT8": ("int8", np.int8),
    "INT16": ("int16", np.int16),
    "INT32": ("int32", np.int32),
    "INT64": ("int64", np.int64),
    "UINT8": ("uint8", np.uint8),
    "BOOL": ("bool", np.bool_),
}
RNG = np.random.default_rng(0)
TABLE, WEIGHT = (RNG.standard_normal(shape, np.float32) for shape in ((50, 300), (300, 40)))


def policy(scale=1):
    text = """g (float[batch, 300] x, int64[batch] ids) => (float[batch, 40] y, int64[batch] best) {
        row = Gather(table, ids)
        sum = Add(x, row)
        y = MatMul(sum, w)
        best = ArgMax<axis = 1, keepdims = 0>(y)
    }"""
    return onnx_files.model_of(text, table=TABLE, w=WEIGHT * np.float32(scale))


def policy_inputs(rows=1):
    return {"x": RNG.standard_normal((rows, 300), np.float32), "ids": RNG.integers(50, size=rows)}


def echo(element="float"):
    return onnx_files.model_of(
        f"g ({element}[n, m] x) => ({element}[m, n] y) {{ y = Transpose(x) }}"
    )


def make_repository(folder):
    for version in (1, 3):
        onnx_files.save(policy(version), folder / f"policy/{version}/model.onnx")
    (folder / "policy/config.pbtxt").write_text("version_policy { all {} }")
    for datatype, (element, _) in DATATYPES.items():
        onnx_files.save(echo(element), folder / f"echo_{datatype}/1/model.onnx")
    return folder


class Served(Daemon):
    def __init__(self, repository, *flags):
        super().__init__(f"--ops_dir={repository}", "--http=127.0.0.1:0", *flags)
        self.http = self.url("HTTP").partition("://")[2]

    def ask(self, verb, path, body=None, headers=None, context=None):
        """The status and the JSON of one request."""
        kind, tls = (http.client.HTTPSConnection, {"context": context})
        if context is None:
            kind, tls = http.client.HTTPConnection, {}
        with contextlib.closing(kind(self.http, **tls)) as connection:
            body = json.dumps(body) if isinstance(body, dict) else body
            connection.request(verb, path, body, headers or {})
            reply = connection.getresponse()
            return reply.status, json.loads(reply.read() or "null")

    def open_socket(self):
        host, port = self.http.split(":")
        return socket.create_connection((host, int(port)), timeout=60)

    def metrics(self):
        return fetch(self.url("metrics"))


def read_reply(connection):
    """The status and the JSON of the next reply on a socket."""
    reply = http.client.HTTPResponse(connection)
    reply.begin()
    return reply.status, json.loads(reply.read())


def as_json(datatype="FP32", shape=(1, 2), data=(1, 2), **more):
    return {"inputs": [{"name": "x", "datatype": datatype, "shape": shape, "data": data, **more}]}
