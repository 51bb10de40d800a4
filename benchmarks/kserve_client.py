"""Tries KServe's own client on `sparring serve`. It needs `kserve`, and no Sparring.

python benchmarks/kserve_client.py http://127.0.0.1:8000/v2/models/LINE
"""

import asyncio
import sys

import numpy as np
import requests
from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig
from kserve.utils.numpy_codec import from_np_dtype, to_np_dtype


async def main(url: str) -> None:
    root, _, name = url.partition("/v2/models/")
    client = InferenceRESTClient(RESTConfig(protocol="v2", retries=0))
    assert await client.is_server_live(root)
    assert await client.is_server_ready(root)
    assert await client.is_model_ready(root, name)
    seen = {
        each["name"]: np.ones((2, *each["shape"][1:]), to_np_dtype(each["datatype"]))
        for each in requests.get(url).json()["inputs"]
        if each["name"].startswith("observation")
    }

    async def step(arrays: dict[str, np.ndarray], binary: bool) -> dict[str, np.ndarray]:
        inputs = [
            InferInput(key, list(a.shape), from_np_dtype(a.dtype)) for key, a in arrays.items()
        ]
        for tensor, array in zip(inputs, arrays.values(), strict=True):
            tensor.set_data_from_numpy(array, binary_data=binary)
        request = InferRequest(name, inputs, "step", parameters={"binary_data_output": binary})
        answer = await client.infer(root, request, model_name=name)
        assert (answer.id, answer.model_name) == ("step", name)
        assert answer.parameters["generation"] >= 0
        return {output.name: output.as_numpy() for output in answer.outputs}

    results = []
    for binary in (False, True):
        first = await step(seen, binary)
        carry = {key: array for key, array in first.items() if key.startswith("carry")}
        results.append(await step(seen | carry, binary))
    await client.close()
    np.testing.assert_equal(*results)
    print(f"KServe's client took two steps, alike as JSON and as binary: {', '.join(results[0])}\n")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
