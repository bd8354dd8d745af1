"""Each mistake of an application as a sentence, and what to change in the application."""

from collections.abc import Mapping, Sequence

from bisect_tool.search.evidence.mistakes import Mistake
from bisect_tool.text import quoted

FIT = "{}"
RIGHT_FITS = {
    "resize": "Stretch the whole image to the input's size, with no padding and no crop.",
    "letterbox": "Letterbox the image: scale both sides by one factor until it fits, centre it, and pad the rest.",
    "crop": "Scale both sides of the image by one factor until it covers the input, and crop its centre.",
}
PAD = "Fill the bars of the letterbox with the pixel value {}, before normalising."
SCALE = "Normalise each pixel as {}."
# What the application does to the tensor `{}`, and what it should do, with the right setting for `{}`.
TEXTS = {
    Mistake.STRETCHES: (
        "It stretches the image to the size of {}, and so loses its aspect ratio.",
        FIT,
    ),
    Mistake.LETTERBOXES: ("It letterboxes the image for {}: it keeps the aspect ratio and pads.", FIT),
    Mistake.CROPS: ("It crops the centre of the image for {}.", FIT),
    Mistake.PADS_AT_THE_END: (
        "It puts the image at the top left of {}, with all the padding below it or to its right.",
        "Centre the image, with half of the padding on either side.",
    ),
    Mistake.PADS_BLACK: ("It pads the letterbox in {} with black (0).", PAD),
    Mistake.PADS_WHITE: ("It pads the letterbox in {} with white (255).", PAD),
    Mistake.PADS_MID_GREY: ("It pads the letterbox in {} with grey 128.", PAD),
    Mistake.PADS_YOLO_GREY: ("It pads the letterbox in {} with grey 114.", PAD),
    Mistake.PADS_AFTER_NORMALISING: ("It pads the letterbox in {} with zeros, after normalising.", PAD),
    Mistake.SWAPS_RED_AND_BLUE: (
        "It swaps red and blue in {}: BGR for RGB, or the reverse.",
        "Swap the first and third channels before feeding it. OpenCV reads images as BGR.",
    ),
    Mistake.FEEDS_0_TO_1: ("It feeds {} pixels from 0 to 1.", SCALE),
    Mistake.FEEDS_0_TO_255: ("It feeds {} pixels from 0 to 255.", SCALE),
    Mistake.FEEDS_MINUS_1_TO_1: ("It feeds {} pixels from -1 to 1.", SCALE),
    Mistake.FEEDS_IMAGENET: ("It applies ImageNet's mean and deviation to {}.", SCALE),
    Mistake.SKIPS_MEAN: ("It does not subtract the mean from {}.", SCALE),
    Mistake.SKIPS_SCALE: ("It does not apply the scale to {}.", SCALE),
    Mistake.SKIPS_DIVISION: ("It does not divide the pixels of {} by 255 before the mean and scale.", SCALE),
    Mistake.WRITES_CHANNEL_LAST: (
        "It writes NHWC data into an NCHW input, {}.",
        "Write the input one channel after another: all red values, then all green, then all blue.",
    ),
    Mistake.WRITES_CHANNEL_FIRST: (
        "It writes NCHW data into an NHWC input, {}.",
        "Write the input one pixel after another, with each pixel's channels side by side.",
    ),
    Mistake.READS_CHANNEL_LAST: (
        "It has the output {} in channel-last order (NHWC), where the ONNX model's is channel-first (NCHW).",
        "Index that output as channel-last, with the channel varying fastest, or transpose it to NCHW first.",
    ),
    Mistake.READS_CHANNEL_FIRST: (
        "It has the output {} in channel-first order (NCHW), where the ONNX model's is channel-last (NHWC).",
        "Index that output as channel-first, or transpose it to NHWC first.",
    ),
    Mistake.READS_NC4HW4: (
        "It reads the output {} raw in MNN's NC4HW4 layout, which packs channels in fours and pads the last group.",
        "Copy the output before reading it: `Tensor host(output, Tensor::CAFFE); output->copyToHostTensor(&host);`, "
        "or with MNN's Module API, `_Convert(output, NCHW)`.",
    ),
    Mistake.READS_CHANNEL_GAPS: (
        "It reads the output {} as one flat array, but an ncnn::Mat leaves a gap after each channel.",
        "Read each channel through `mat.channel(c)`, or step from one to the next by `mat.cstep`.",
    ),
}


def mistakes_text(made: Sequence[tuple[Mistake, str]]) -> str:
    return " ".join(TEXTS[mistake][0].format(quoted(tensor)) for mistake, tensor in made)


def application_summary(mistakes: Sequence[Mistake]) -> str:
    steps = ("reads its output" if each.name.startswith("READS") else "prepares its input" for each in mistakes)
    if wrong := " and ".join(dict.fromkeys(steps)):
        return f"Your application {wrong} wrongly."
    return "Your application gets other outputs than the converted model gives."


def application_advice(mistakes: Mapping[Mistake, str]) -> tuple[str, ...]:
    """`mistakes` has the right setting for each."""
    check = "Save the tensor that your application feeds, and compare it with inputs.npz in the run folder."
    if not mistakes:
        return (f"{check} If they agree, run this on the device, with --device.",)
    cures = (TEXTS[each][1].format(RIGHT_FITS.get(right, right)) for each, right in mistakes.items())
    return (*dict.fromkeys(cures), "Then save its output again, and repeat this run.")
