"""From float.tflite to model.tflite, by litert-quantizer and quantise.json. Inputs and outputs stay float."""

import json
import re
from pathlib import Path

import numpy as np


def main() -> None:
    from ai_edge_litert.interpreter import Interpreter
    from litert_quantizer import calibrator, quantizer, recipe, recipe_manager
    from litert_quantizer.utils.qsv_utils import min_max_update

    settings = json.loads(Path("quantise.json").read_text(encoding="utf-8"))
    interpreter = Interpreter("float.tflite")
    signature = next(iter(interpreter.get_signature_list()))
    order = [each["index"] for each in interpreter.get_input_details()]
    details = interpreter.get_signature_runner(signature).get_input_details()
    with np.load("calibration.npz") as values:
        samples = [
            {name: values[f"{number}-{order.index(each['index'])}"] for name, each in details.items()}
            for number in range(settings["samples"])
        ]
    tool = quantizer.Quantizer("float.tflite", recipe.static_wi8_ai8())
    for kind in ("INPUT", "OUTPUT", "PADV2"):  # It refuses the last, with which onnx2tf pads a MaxPool by -Inf.
        tool.update_quantization_recipe(".*", kind, algorithm_key="no_quantize")
    for name in settings["keep_float"]:  # An operator is known by its outputs' names.
        tool.update_quantization_recipe(f"(^|;){re.escape(name)};", "*", algorithm_key="no_quantize")
    # Its own calibration takes a moving average of the samples' ranges, which clips about half of them.
    ranges, recipes = (
        calibrator.Calibrator("float.tflite", 1, qsv_update_func=min_max_update),
        recipe_manager.RecipeManager(),
    )
    recipes.load_quantization_recipe(tool.get_quantization_recipe())
    ranges.calibrate({signature: samples}, recipes)
    tool.quantize(ranges.get_model_qsvs()).export_model("model.tflite", overwrite=True)


if __name__ == "__main__":
    main()
