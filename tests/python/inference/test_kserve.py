"""KServe's client, in a process of its own, since tritonclient defines the same messages."""

SCRIPT = """
import asyncio, sys
import numpy as np
from kserve import InferenceGRPCClient, InferenceRESTClient, InferInput, InferRequest, RESTConfig
from kserve.protocol.infer_type import RequestedOutput

x = np.random.default_rng(0).standard_normal((2, 3), np.float32)

def request(binary, **more):
    given = InferInput("x", [2, 3], "FP32")
    given.set_data_from_numpy(x, binary_data=binary)
    return InferRequest("echo_FP32", [given], request_id="7", **more)

def check(response):
    assert (response.id, response.model_name) == ("7", "echo_FP32")
    assert response.get_output_by_name("y").as_numpy().tobytes() == x.T.tobytes()
    print("right")

async def main(address, url):
    grpc, rest = InferenceGRPCClient(address), InferenceRESTClient(RESTConfig(protocol="v2"))
    assert await grpc.is_server_live() and await grpc.is_server_ready()
    assert await rest.is_server_live(url) and await rest.is_server_ready(url)
    assert await grpc.is_model_ready("policy") and not await grpc.is_model_ready("absent")
    assert await rest.is_model_ready(url, "policy") and not await rest.is_model_ready(url, "absent")
    for binary in (False, True):
        check(await grpc.infer(request(binary)))
        outputs = [RequestedOutput("y", {"binary_data": binary})]
        for each in request(binary), request(binary, request_outputs=outputs):
            check(await rest.infer(url, each, model_name="echo_FP32"))
    await grpc.close(), await rest.close()

asyncio.run(main(*sys.argv[1:]))
"""


def test_it_works_over_grpc_and_http(served, python, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    assert python(SCRIPT, served.address, f"http://{served.http}").count("right") == 6
