"""--observed: the mistakes of an application in fitting an image and in reading an output."""

import numpy as np
import pytest
from helpers import build, diagnose, noise
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from bisect_tool.errors import UsageError
from bisect_tool.reference.runtime import run_reference
from bisect_tool.report.mistake_text import TEXTS
from bisect_tool.search.evidence.mistakes import PADDING, Mistake, output_orders

MODEL = build("g (float[1,3,15,15] x) => (float[1,6,13,13] y) { y = Conv(x, w) }", w=noise(6, 3, 3, 3))
PHOTO = Image.fromarray(np.random.default_rng(0).integers(0, 256, (3, 5, 3), np.uint8)).resize((60, 36))
SIZE, SMOOTH = (15, 15), Image.Resampling.BILINEAR


def letterboxed(colour="#727272", centre=(0.5, 0.5)):
    return ImageOps.pad(PHOTO, SIZE, SMOOTH, colour, centre)


def tensor(image):
    return np.ascontiguousarray(np.moveaxis(np.asarray(image, np.float32), -1, 0)[None] / 255)


def output(image):
    return run_reference(MODEL, {"x": tensor(image)})["y"]


def packed(y):
    """As MNN holds it, with anything in the padding."""
    return np.pad(y, [(0, 0), (0, 2), (0, 0), (0, 0)], constant_values=99).reshape(2, 4, -1).transpose(0, 2, 1)


def finding_for(saved, file="app.txt", as_image=True):
    PHOTO.save("photo.png")
    np.save(file, saved) if file.endswith(".npy") else np.savetxt(file, saved.ravel(), "%.6f")
    image = {"inputs": "photo.png", "image": {"fit": "letterbox"}}
    given = image if as_image else {"inputs": {"x": tensor(letterboxed())}}
    [finding] = diagnose(MODEL, "onnxruntime", observed=file, **given).findings
    return finding


RIGHT, STRETCHED = output(letterboxed()), np.asarray(PHOTO.resize(SIZE, SMOOTH))
CASES = {
    "channel-last": (RIGHT.transpose(0, 2, 3, 1), ["channel-last"], "transpose"),
    "NC4HW4": (packed(RIGHT), ["NC4HW4"], "copyToHostTensor"),
    "NC4HW4, cut short": (packed(RIGHT).ravel()[: RIGHT.size], ["NC4HW4"], "copyToHostTensor"),
    "cstep": (np.pad(RIGHT.reshape(6, -1), [(0, 0), (0, 3)]), ["gap after each channel"], "cstep"),
    "cropped": (output(ImageOps.fit(PHOTO, SIZE, SMOOTH)), ["crops"], "Letterbox the image"),
    "white": (output(letterboxed("white")), ["white"], "114"),
    "black, at the end": (output(letterboxed("black", (0, 0))), ["top left", "black"], "Centre"),
    "stretched and swapped": (output(STRETCHED[..., ::-1]), ["stretches", "red and blue"], "one factor"),
    "black and NC4HW4": (packed(output(letterboxed("black"))), ["black", "NC4HW4"], "114"),
}


@pytest.mark.parametrize("case", CASES)
def test_it_names_the_mistakes_and_what_to_change(case):
    saved, said, advice = CASES[case]
    finding = finding_for(saved)
    assert (finding.kind, finding.proved, advice in finding.advice[0]) == ("application", True, True)
    assert all(words in cause.text for words, cause in zip(said, finding.causes, strict=True))


@pytest.mark.parametrize("case", ["channel-last", "NC4HW4"])
def test_an_array_may_keep_the_shape_that_the_application_had(case):
    assert case in finding_for(CASES[case][0], "app.npy").causes[0].text


def test_the_letterbox_of_an_input_that_is_no_image_is_found_in_its_values():
    black, stretched = (finding_for(output(each), as_image=False) for each in (letterboxed("black"), STRETCHED))
    assert ("black" in black.causes[0].text, black.proved) == (True, True)
    assert ("stretches" in stretched.causes[0].text, stretched.proved) == (True, False)


@pytest.mark.parametrize(
    "saved", [noise(*RIGHT.shape), packed(noise(*RIGHT.shape)), output(ImageOps.flip(PHOTO).resize(SIZE))]
)
def test_outputs_that_no_usual_mistake_gives_get_no_cause(saved):
    finding = finding_for(saved)
    assert (finding.causes, finding.proved) == ((), False)


def test_a_number_of_values_that_no_layout_has_is_refused():
    with pytest.raises(UsageError, match=r"has 1,013 values, and 'y' float32\[1,6,13,13\] needs 1,014"):
        finding_for(RIGHT.ravel()[1:])


@given(st.lists(st.integers(0, 6), max_size=5).map(tuple))
def test_no_order_of_an_output_holds_an_element_twice(shape):
    for _, order in output_orders(shape):
        held = order[order != PADDING]
        assert len(set(held)) == held.size and set(held) <= set(range(int(np.prod(shape))))
        assert held.size == np.prod(shape) or order.size == np.prod(shape)


def test_every_mistake_has_its_sentences():
    assert set(TEXTS) == set(Mistake)
