"""Tiny random models under the ids of real ones, on real vLLM for CPUs and through the edge."""

import json
from contextlib import contextmanager

import openai
import pytest

from tests.testbed.clone import Clone
from tests.testbed.cluster.hub import Hub, model_folder
from tests.testbed.local import complete
from tests.testbed.tiny_models import DENSE, HYBRID, tiny_model

CITY = {"type": "string", "enum": ["Paris", "Rome"]}
PARAMETERS = {
    "type": "object",
    "properties": {"city": CITY},
    "required": ["city"],
    "additionalProperties": False,
}
ASKED = {
    "model": "chat",
    "messages": [{"role": "user", "content": "What is the weather in Paris?"}],
    "tools": [
        {"type": "function", "function": {"name": "weather", "parameters": PARAMETERS, "strict": True}}
    ],
    "temperature": 0,
}


@contextmanager
def serving(folder, config, **chat):
    clone = Clone(folder, "dev-vllm", later=["chat"])
    with Hub(None, real_weights=True, folder=tiny_model(config)) as hub:
        clone.env["HF_ENDPOINT"] = hub.url
        clone.target |= {
            "hosts": ["localhost"],
            "hubEndpoint": hub.url,
            "modelDirectory": str(folder / "a cache"),
        }
        del clone.deployments["smol"]
        clone.deployments["chat"] = {"maxModelLen": 2048, "extraArgs": ["--enforce-eager"], **chat}
        try:
            clone.up(timeout=1800)
            yield clone
        finally:
            clone.reboot()


@pytest.fixture(scope="module")
def hybrid(tmp_path_factory):
    # Left to vLLM, the state's type depends on the CPU that runs the test.
    flags = ["--enforce-eager", "--mamba-ssm-cache-dtype", "float32"]
    model = "Qwen/Qwen3-Next-80B-A3B-Instruct"
    with serving(tmp_path_factory.mktemp("hybrid"), HYBRID, model=model, extraArgs=flags) as clone:
        yield clone


def test_the_sdk_sends_tools_with_no_parser_in_the_stack_file(hybrid):
    served = hybrid.outputs()
    client = openai.OpenAI(base_url=f"{served['endpointUrl']}/v1", api_key=served["apiKey"], max_retries=0)
    automatic = client.chat.completions.with_raw_response.create(**ASKED, tool_choice="auto", max_tokens=8)
    assert automatic.status_code == 200 and automatic.parse().usage.completion_tokens > 0
    named = {"type": "function", "function": {"name": "weather"}}
    # The grammar allows white space between the parts of JSON, and random weights would write it for ever.
    vocabulary = json.loads((model_folder() / "tokenizer.json").read_text())["model"]["vocab"]
    onwards = {vocabulary[mark]: 100 for mark in '{":}'}
    reply = client.chat.completions.create(**ASKED, tool_choice=named, max_tokens=200, logit_bias=onwards)
    (call,) = reply.choices[0].message.tool_calls
    assert call.function.name == "weather" and json.loads(call.function.arguments)["city"] in CITY["enum"]


def test_a_hybrids_predicted_cache_is_what_vllm_logs(hybrid):
    (row,) = json.loads(hybrid.inferstack("status", "--json").stdout)
    assert row["kvTokensLogged"] == row["kvTokensPredicted"] > 2048


@pytest.mark.thorough
def test_a_draft_model_is_fetched_loaded_and_counted(tmp_path):
    speculative = {"model": "org/tiny-draft", "num_speculative_tokens": 2}
    with serving(tmp_path, DENSE, model="org/tiny", speculative=speculative) as clone:
        assert complete(clone.outputs(), "chat").json()["usage"]["completion_tokens"] == 4
        assert "a cache/org--tiny-draft/" in clone.inferstack("logs", "--lines", "1000").stdout
        (row,) = json.loads(clone.inferstack("status", "--json").stdout)
        assert row["kvTokensLogged"] == row["kvTokensPredicted"]
