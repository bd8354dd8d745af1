"""The parts of a shipped README that say how an application feeds and calls the model."""

from collections.abc import Iterator
from typing import Any

from bisect_tool.convert.cpp.program import field_names
from bisect_tool.convert.result import Package
from bisect_tool.inputs.images import LETTERBOX_GREY
from bisect_tool.report.markdown_text import bullets, code, fenced

FITS = {
    "resize": "Resize it to the input's height and width, whatever its own proportions are.",
    "letterbox": "Resize it to fit inside the input with its proportions kept, and centre it on grey, which is "
    f"{int(LETTERBOX_GREY[1:3], 16)} in each colour.",
    "crop": "Resize it to just cover the input with its proportions kept, and cut out the centre.",
}
SMOOTHING = "Resizing was bilinear, in Pillow, which averages over all pixels when it shrinks an image."
CPP = """`model.h` does in C++17 what `run.py` does: it loads the file with the settings below, keeps to the limits,
and takes and gives the original's layouts and types. Copy it into your application, with `runtime.h` and `tensor.h`."""
RUN_CPP = """`run.cpp` is a whole program around it, which the checks below did not run. It reads the inputs from `.npy`
files in a folder, named as the fields of `Inputs` are, and writes the outputs there:"""
BUILD = """c++ -std=c++17 -O2 run.cpp -o run $FLAGS  # FLAGS name the runtime's headers and library.
./run . DIR"""
KOTLIN = """With LiteRT's `Interpreter`, this has the same settings. **It checks no limit and changes no layout or
type**: each buffer is as the converted file has it, in the order of the tables below, and in native byte order."""
KOTLIN_CLASS = """import java.nio.ByteBuffer
import org.tensorflow.lite.Interpreter

/** [file] is model.tflite, mapped or in a direct buffer. */
class Model(file: ByteBuffer) : AutoCloseable {{
    private val interpreter = Interpreter(file, Interpreter.Options().setNumThreads({threads}).setUseXNNPACK({xnnpack}))

    /** The outputs last until the next call. */
    fun run(inputs: List<ByteBuffer>{shapes}): List<ByteBuffer> {{
        interpreter.resetVariableTensors()
{resize}        interpreter.runForMultipleInputsOutputs(Array<Any>(inputs.size) {{ inputs[it].rewind() }}, HashMap())
        return List(interpreter.outputTensorCount) {{ interpreter.getOutputTensor(it).asReadOnlyBuffer() }}
    }}

    override fun close() = interpreter.close()
}}"""
KOTLIN_RESIZE = (
    "        shapes.forEachIndexed { at, shape -> if (shape.isNotEmpty()) interpreter.resizeInput(at, shape) }\n"
)
USES_XNNPACK = {"AUTO": "true", "BUILTIN_WITHOUT_DEFAULT_DELEGATES": "false"}


def calling_sections(package: Package) -> Iterator[str]:
    for each in package.described["accepts"]:
        if image := each.get("image"):
            yield f"## From an image to {code(each['name'])}"
            yield "The samples were prepared in these steps. Neither `run.py` nor the converted file does them."
            yield bullets(_image_steps(image, each))
    if package.cpp:
        yield from ("## From C++", CPP, fenced(_cpp_example(package.described), "cpp"), RUN_CPP, fenced(BUILD, "sh"))
    if kotlin := _kotlin(package.described):
        yield from ("## From Kotlin", KOTLIN, fenced(kotlin, "kotlin"))


def _image_steps(image: dict[str, Any], accepted: dict[str, Any]) -> Iterator[str]:
    fit = FITS[image["fit"]]
    if image["fit"] == "crop" and image["short_side"]:
        fit = f"Resize it so that its short side is {image['short_side']} pixels, and cut out the centre."
    yield f"Turn it upright, by its EXIF data. {fit} {SMOOTHING}"
    if size := image["size"]:
        yield f"Its height is then {size[0]}, and its width {size[1]}."
    channels, order = accepted["shape"][image["channel_axis"]], "BGR" if image["bgr"] else "RGB"
    yield "Make it grey." if channels == 1 else f"Put its channels in the order {order}{'A' * (channels == 4)}."
    mean, scale = (", ".join(f"{number:.7g}" for number in image[key]) for key in ("mean", "scale"))
    if accepted["dtype"].startswith("float"):
        yield f"Each value is (pixel / 255 - mean) times scale. The mean is {mean}, and the scale is {scale}."
    else:
        yield "Each value is the pixel itself, from 0 to 255."


def _cpp_example(described: dict[str, Any]) -> str:
    inputs, outputs = (list(names.values()) for names in field_names(described))
    lines = ['shipped::Model model("path/to/ship");', "shipped::Inputs inputs;"]
    lines += [f"inputs.{name} = {{shape, values}};{'  // And so for each.' * (len(inputs) > 1)}" for name in inputs[:1]]
    return "\n".join([*lines, f"const auto result = model(inputs).{outputs[0]};  // It has a shape and values too."])


def _kotlin(described: dict[str, Any]) -> str:
    """Empty for another target, and for settings that Java's interface does not have."""
    settings = described["settings"]
    if settings.keys() != {"op_resolver_type", "num_threads"} or settings["op_resolver_type"] not in USES_XNNPACK:
        return ""
    resizes = any(None in each["shape"] for each in described["accepts"])
    return KOTLIN_CLASS.format(
        threads=int(settings["num_threads"]),
        xnnpack=USES_XNNPACK[settings["op_resolver_type"]],
        shapes=", shapes: List<IntArray>" * resizes,
        resize=KOTLIN_RESIZE * resizes,
    )
