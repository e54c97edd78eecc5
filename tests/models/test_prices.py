import pytest

from forkyard import BadInput
from forkyard.core.messages import Usage
from forkyard.models.price_list import listed_cost
from forkyard.models.prices import Price
from forkyard.models.settings import ModelSettings

USED = Usage(input=10_000, output=1000, cached=6000, cache_written=3000)


def by_the_library(seller, model, usage=USED):
    import genai_prices

    tokens = genai_prices.Usage(
        input_tokens=usage.input,
        output_tokens=usage.output,
        cache_read_tokens=usage.cached,
        cache_write_tokens=usage.cache_written,
    )
    return pytest.approx(float(genai_prices.calc_price(tokens, model, provider_id=seller).total_price))


@pytest.mark.parametrize(
    ("name", "address", "seller", "model"),
    [
        ("openai/gpt-4o", None, "openai", "gpt-4o"),
        ("responses/gpt-5", None, "openai", "gpt-5"),
        ("anthropic/claude-sonnet-4-5", None, "anthropic", "claude-sonnet-4-5"),
        ("gemini/gemini-2.5-flash", None, "google", "gemini-2.5-flash"),
        ("azure/gpt-4o", "https://mine.openai.azure.com", "azure", "gpt-4o"),
        ("bedrock/us.amazon.nova-pro-v1:0", None, "aws", "us.amazon.nova-pro-v1:0"),
        ("openrouter/openai/gpt-4o:nitro", None, "openrouter", "openai/gpt-4o"),
        ("openai/openai/gpt-oss-20b", "https://me:pw@api.groq.com/openai/v1", "groq", "openai/gpt-oss-20b"),
        ("anthropic/glm-4.6", "https://api.z.ai/api/anthropic", "zai", "glm-4.6"),
        ("openai/models/gemini-2.5-pro", "https://generativelanguage.googleapis.com/v1", "google", "gemini-2.5-pro"),
        ("openai/gpt-4o", "http://127.0.0.1:4000", "openai", "gpt-4o"),
        ("openai/anthropic/claude-haiku-4-5", "https://llm.corp.example", "anthropic", "claude-haiku-4-5"),
    ],
)
def test_a_request_costs_what_its_seller_lists(name, address, seller, model):
    assert listed_cost(ModelSettings(name=name, base_url=address), USED) == by_the_library(seller, model)


@pytest.mark.parametrize(
    ("name", "address"),
    [
        ("openai/gpt-oss-120b", "http://localhost:8000/v1"),
        ("openai/openai/gpt-oss-20b", "https://gpu.corp.example/v1"),
        ("openai/deepseek-r1", "http://10.0.0.5/v1"),
        ("openai/glm-4.6", "http://localhost:8000/v1"),
        ("openai/Qwen3-claude-opus-4-5-distill", "http://localhost:8000/v1"),
        ("openai/moonshotai/Kimi-K3", "https://me--vllm.modal.run/v1"),
        ("ollama/gpt-oss:20b", None),
        ("hf/openai/gpt-oss-20b", None),
        ("vllm/gpt-4o", "http://localhost:8000"),
        ("openai/no-such-model", None),
    ],
)
def test_open_weights_on_ones_own_server_have_no_listed_price(name, address):
    assert listed_cost(ModelSettings(name=name, base_url=address), USED) is None


def test_tiers_fees_and_cache_rates_are_applied_as_the_library_does():
    from genai_prices.data import providers

    long, checked = USED.model_copy(update={"input": 600_000}), 0
    sellers = {"openai": "openai", "anthropic": "anthropic", "google": "gemini"}
    for seller in [one for one in providers if one.id in sellers]:
        for model in [model.id for model in seller.models if model.is_match(model.id)]:
            for usage in (USED, long):
                cost = listed_cost(ModelSettings(name=f"{sellers[seller.id]}/{model}"), usage)
                assert cost == by_the_library(seller.id, model, usage), model
                checked += 1
    assert checked > 200
    sonar = ModelSettings(name="openai/sonar", base_url="https://api.perplexity.ai")
    assert listed_cost(sonar, USED) == by_the_library("perplexity", "sonar")


def test_a_reply_without_counts_has_no_cost():
    assert listed_cost(ModelSettings(name="openai/gpt-4o"), Usage()) is None


def test_a_given_price_may_name_both_cache_rates():
    assert Price.parse("4,10,1,8").of(USED) == pytest.approx(0.004 + 0.010 + 0.006 + 0.024)
    assert Price.parse("4,10,1").of(USED) == pytest.approx(0.004 + 0.010 + 0.006 + 0.015)
    with pytest.raises(BadInput, match="CACHE_WRITE"):
        Price.parse("1,2,3,4,5")
