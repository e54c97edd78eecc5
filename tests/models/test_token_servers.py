import os
import socket
import subprocess
from urllib.request import urlopen

import pytest
import tiny
import torch
from support import eventually

from forkyard import AttemptError, Message, ModelSettings
from forkyard.models.local import load_network
from forkyard.models.registry import Models
from forkyard.train.samples import to_samples

IDS, LOGPROBS = [70, 71, 1], [-0.5, -0.25, -0.125]
ASKED = [Message(role="user", content="Name a colour.")]


def vllm(made):
    choice = {"finish_reason": "stop", "text": "?", "token_ids": IDS, "logprobs": {"token_logprobs": LOGPROBS}}
    return {"choices": [choice], "usage": {"completion_tokens": made}}


def sglang(made):
    scored = [[logprob, id, None] for logprob, id in zip(LOGPROBS, IDS, strict=True)]
    return {
        "meta_info": {"finish_reason": {"type": "stop"}, "output_token_logprobs": scored, "completion_tokens": made}
    }


def llamacpp(made):
    scored = [{"id": id, "logprob": logprob} for logprob, id in zip(LOGPROBS, IDS, strict=True)]
    return {"tokens": IDS, "completion_probabilities": scored, "tokens_predicted": made, "stop_type": "eos"}


@pytest.mark.parametrize(
    ("answer", "route", "field"),
    [(vllm, "/v1/completions", "prompt"), (sglang, "/generate", "input_ids"), (llamacpp, "/completion", "prompt")],
)
async def test_ids_go_in_and_come_out_untouched(tmp_path, endpoint, answer, route, field):
    settings = ModelSettings(name=f"{answer.__name__}/{tiny.save_model(tmp_path)}", base_url=endpoint.url)
    async with Models(0) as models:
        model = models.open(settings)
        endpoint.respond = lambda request: (200, answer(3), {})
        first = (await model.complete(ASKED)).message
        second = (await model.complete(messages := [*ASKED, first, *ASKED])).message
        (sample,), sent = to_samples([*messages, second]), endpoint.requests[1]
        assert (sent["path"], sample.ids, sample.logprobs) == (route, sent[field] + IDS, LOGPROBS * 2)
        for body, cause in ((answer(20), "made 20 tokens, and gave 3 ids"), ({"text": "Red."}, "lacks token ids")):
            endpoint.respond = lambda request, body=body: (200, body, {})
            with pytest.raises(AttemptError, match=cause):
                await model.complete(ASKED)


@pytest.mark.slow
@pytest.mark.skipif(
    not {"FORKYARD_LLAMA_SERVER", "FORKYARD_GGUF"} <= os.environ.keys(),
    reason="set FORKYARD_LLAMA_SERVER to llama-server, and FORKYARD_GGUF to SmolLM2-135M-Instruct in 16 or 32 bits",
)
async def test_a_real_llama_server_agrees_with_the_local_model():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    with socket.create_server(("127.0.0.1", 0)) as free:
        url = f"http://127.0.0.1:{(port := free.getsockname()[1])}"

    def healthy():
        try:
            return urlopen(f"{url}/health").status == 200
        except OSError:
            return False

    command = [os.environ["FORKYARD_LLAMA_SERVER"], "-m", os.environ["FORKYARD_GGUF"], "--port", str(port), "-t", "1"]
    with subprocess.Popen([*command, "--host", "127.0.0.1", "--offline"], stderr=subprocess.DEVNULL) as server:
        try:
            assert eventually(healthy, 120)
            async with Models(0) as models:
                model = models.open(ModelSettings(name=f"llamacpp/{name}", base_url=url, max_tokens=40))
                messages = [*ASKED, (await model.complete(ASKED, seed=1)).message, *ASKED]
                messages.append((await model.complete(messages, seed=2)).message)
        finally:
            server.kill()
    (sample,) = to_samples(messages)
    table = load_network(ModelSettings(name=f"hf/{name}"))(torch.tensor([sample.ids])).logits[0].log_softmax(1)
    assert sample.logprobs == pytest.approx([table[n - 1, sample.ids[n]].item() for n in sample.targets], abs=0.1)
