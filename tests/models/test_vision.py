import base64
import io

import pytest
import torch
from PIL import Image

from forkyard import Message, ModelSettings
from forkyard.models.local import load_network
from forkyard.models.pretrained import load_codec
from forkyard.train.data.packing import packs
from forkyard.train.data.samples import to_samples

pytestmark = pytest.mark.slow
MODEL = ModelSettings(name="hf/HuggingFaceTB/SmolVLM-256M-Instruct", vision={"do_image_splitting": False})


def square(colour):
    Image.new("RGB", (64, 64), colour).save(file := io.BytesIO(), "png")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


def asked(colour, answer):
    question = Message(role="user", content="What colour is this?", images=(square(colour),))
    return [question, Message(role="assistant", content=answer)]


def test_the_ids_are_the_processors_own_and_text_cannot_pose_as_an_image():
    codec, (question, _) = load_codec(MODEL), asked("red", "")
    parts = [{"type": "text", "text": question.content}, {"type": "image", "image": Image.new("RGB", (64, 64), "red")}]
    theirs = codec.vision.processor.apply_chat_template(
        [{"role": "user", "content": parts}], add_generation_prompt=True, tokenize=True
    )
    assert codec.prompt([question], ()).ids == list(theirs[0])
    assert codec.vision.id not in codec.prompt([Message(role="user", content="<image>")], ()).ids


def test_each_reply_is_trained_on_the_images_that_it_saw():
    codec, network, both = load_codec(MODEL), load_network(MODEL), [*asked("red", " Red."), *asked("blue", " Red.")]
    assert [sample.images for sample in to_samples(codec.transcribe(both, ()))] == [[square("red"), square("blue")]]
    assert [sample.images for sample in to_samples(codec.transcribe(both, (), 1))] == [
        [square("red")],
        [square("blue")],
    ]
    samples = [to_samples(codec.transcribe(asked(colour, " Red."), ()))[0] for colour in ("red", "blue")]
    with torch.no_grad():
        right, wrong = (pack.logprobs(network)[0] for pack in packs(samples, 0))
    assert samples[0].ids == samples[1].ids and right > wrong + 0.5
