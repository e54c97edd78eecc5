import os
import socket
import subprocess
from urllib.request import urlopen

import pytest
import tiny
import torch
from support import eventually

from forkyard import AttemptError, Message, ModelSettings
from forkyard.core.errors import ContextOverflow, PermanentError
from forkyard.models.local import load_network
from forkyard.models.registry import Models
from forkyard.train.data.samples import to_samples

IDS, LOGPROBS = [70, 71, 1], [-0.5, -0.25, -0.125]
ASKED = [Message(role="user", content="Name a colour.")]


def vllm(made, read=None):
    choice = {"finish_reason": "stop", "text": "?", "token_ids": IDS, "logprobs": {"token_logprobs": LOGPROBS}}
    return {"choices": [choice], "usage": {"completion_tokens": made, "prompt_tokens": read}}


def sglang(made, read=None):
    scored = [[logprob, id, None] for logprob, id in zip(LOGPROBS, IDS, strict=True)]
    counts = {"completion_tokens": made, "prompt_tokens": read}
    return {"meta_info": {"finish_reason": {"type": "stop"}, "output_token_logprobs": scored, **counts}}


def llamacpp(made, read=None):
    scored = [{"id": id, "logprob": logprob} for logprob, id in zip(LOGPROBS, IDS, strict=True)]
    counts = {"tokens_predicted": made, "tokens_evaluated": read}
    return {"tokens": IDS, "completion_probabilities": scored, "stop_type": "eos", **counts}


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


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A model whose own files say that it holds 2,048 tokens, and whose template has a switch."""
    tiny.save_model(folder := tmp_path_factory.mktemp("served"))
    tiny.tokenizer("{{ 'Think.' if enable_thinking }}" + tiny.TEMPLATES["compact"]).save_pretrained(folder)
    return folder


@pytest.mark.parametrize("length", [100, 5000])
@pytest.mark.parametrize(
    ("answer", "route", "page"),
    [
        (vllm, "/v1/models", lambda n: {"data": [{"max_model_len": n}]}),
        (sglang, "/server_info", lambda n: {"max_req_input_len": n}),
        (sglang, "/v1/models", lambda n: {"data": [{"max_model_len": n}]}),
        (llamacpp, "/props", lambda n: {"default_generation_settings": {"n_ctx": n}}),
    ],
)
async def test_the_context_is_the_server_s_and_a_cut_prompt_is_an_error(folder, endpoint, answer, route, page, length):
    endpoint.pages[route], endpoint.respond = page(length), lambda request: (200, answer(3), {})
    async with Models(0) as models:
        model = models.open(ModelSettings(name=f"{answer.__name__}/{folder}", base_url=endpoint.url))
        usage = (await model.complete([Message(role="user", content="x" * (length - 50))])).usage
        sent = endpoint.requests[0] | endpoint.requests[0].get("sampling_params", {})
        assert (sent.get("max_tokens") or sent.get("max_new_tokens") or sent["n_predict"]) == length - usage.input
        with pytest.raises(ContextOverflow, match=f"holds {length}"):
            await model.complete([Message(role="user", content="x" * length)])
        endpoint.respond = lambda request: (200, answer(3, read=5), {})
        with pytest.raises(PermanentError, match="read only 5 of"):
            await model.complete(ASKED)


@pytest.mark.parametrize(("answer", "seed"), [(vllm, "seed"), (sglang, "sampling_seed")])
async def test_penalties_and_the_seed_are_sent_and_template_variables_are_not(folder, endpoint, answer, seed):
    endpoint.respond = lambda request: (200, answer(3), {})
    extra = {"chat_template_kwargs": {"enable_thinking": True}, "sampling_params": {"min_new_tokens": 2}}
    async with Models(0) as models:
        model = models.open(ModelSettings(name=f"{answer.__name__}/{folder}", base_url=endpoint.url, extra_body=extra))
        reply = (await model.complete(ASKED, seed=7)).message
    sent = endpoint.requests[0] | endpoint.requests[0]["sampling_params"]
    assert [sent[key] for key in (seed, "presence_penalty", "frequency_penalty", "min_new_tokens")] == [7, 0, 0, 2]
    assert "chat_template_kwargs" not in sent
    assert model.codec.tokenizer.decode(reply.tokens.prompt).startswith("Think.")


async def test_a_reply_ends_at_its_first_stop_token(folder, endpoint):
    body = llamacpp(3) | {"tokens": [70, 1, 71]}
    endpoint.respond = lambda request: (200, body, {})
    async with Models(0) as models:
        done = await models.open(ModelSettings(name=f"llamacpp/{folder}", base_url=endpoint.url)).complete(ASKED)
    assert (done.message.tokens.sampled, done.truncated) == ((70, 1), False)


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
