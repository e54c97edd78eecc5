"""A small random vision-language model as a teacher, and on its way back from verl."""

import base64
import io

import peft
import pytest
import tiny
import torch
import transformers
from PIL import Image

from forkyard import BadInput, Message, ModelSettings
from forkyard.models.local import load_network
from forkyard.models.pretrained import load_codec
from forkyard.models.registry import Models
from forkyard.train.backends.verl.processes import merge_adapter
from forkyard.train.data.packing import packs
from forkyard.train.data.samples import to_samples
from forkyard.train.data.scoring import open_scorer

TEMPLATE = """
{%- for m in messages %}{{ '<|start|>' + m.role + '\\n' }}
{%- for part in m.content %}{{ part.text if part.type == 'text' else '<image>' }}{% endfor %}
{{- '<|end|>\\n' }}{% endfor %}{{- '<|start|>assistant\\n' }}"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, sizes = tmp_path_factory.mktemp("seeing"), {"hidden_size": 16, "intermediate_size": 16}
    eyes = transformers.Idefics3ImageProcessor(size={"longest_edge": 32}, max_image_size={"longest_edge": 16})
    processor = transformers.Idefics3Processor(eyes, tiny.tokenizer(TEMPLATE), image_seq_len=1, chat_template=TEMPLATE)
    processor.save_pretrained(folder)
    sizes |= {"num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.Idefics3Config(
        vision_config=sizes | {"image_size": 16, "patch_size": 8},
        text_config=sizes | {"model_type": "llama", "vocab_size": len(processor.tokenizer), "pad_token_id": 0},
        image_token_id=processor.tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=0,
    )
    transformers.AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    return folder


def shown(student):
    Image.new("RGB", (32, 32), "red").save(file := io.BytesIO(), "png")
    image = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    messages = [Message(role="user", content="Colour?", images=(image,)), Message(role="assistant", content="Red.")]
    return to_samples(load_codec(student).transcribe(messages, ()))


async def test_a_teacher_cuts_an_image_as_its_student_did(folder):
    student = ModelSettings(name=f"hf/{folder}", vision={"size": {"longest_edge": 48}})
    samples, network = shown(student), load_network(student)
    async with Models(0) as models:
        [theirs] = await open_scorer(ModelSettings(name=student.name), models, student)(samples)
    assert theirs == pytest.approx(next(packs(samples, 0)).logprobs(network).tolist())


async def test_a_teacher_that_sees_no_images_is_named(folder, tmp_path):
    student, teacher = ModelSettings(name=f"hf/{folder}"), ModelSettings(name=f"hf/{tiny.save_model(tmp_path)}")
    async with Models(0) as models:
        with pytest.raises(BadInput, match="sees no images"):
            await open_scorer(teacher, models, student)(shown(student))


@pytest.mark.parametrize("sees", [True, False])
def test_verls_adapter_is_merged_into_the_kind_of_model_that_it_trained(folder, tmp_path, sees):
    kind = transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM
    network = kind.from_pretrained(folder if sees else tiny.save_model(tmp_path / "text"))
    network.save_pretrained(out := tmp_path / "model")
    adapted = peft.get_peft_model(network, peft.LoraConfig(target_modules=["q_proj"], init_lora_weights=False))
    adapted.save_pretrained(out / "lora_adapter")
    merge_adapter(out / "lora_adapter", out)
    torch.testing.assert_close(kind.from_pretrained(out).state_dict(), adapted.merge_and_unload().state_dict())
