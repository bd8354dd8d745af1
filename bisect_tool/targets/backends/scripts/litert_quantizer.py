"""From float.tflite to model.tflite, by litert-quantizer and quantise.json. Inputs and outputs stay float.

It keeps the ranges in ranges.json, so delete that to calibrate again.
"""

import json
import re
from pathlib import Path

import numpy as np


def calibrate(tool, settings):
    from ai_edge_litert.interpreter import Interpreter
    from litert_quantizer import calibrator, recipe_manager
    from litert_quantizer.utils.qsv_utils import min_max_update, moving_average_update

    interpreter = Interpreter("float.tflite")
    signature = next(iter(interpreter.get_signature_list()))
    order = [each["index"] for each in interpreter.get_input_details()]
    details = interpreter.get_signature_runner(signature).get_input_details()
    # Its own calibration takes a moving average of the samples' ranges, which clips about half of them.
    update = min_max_update if settings["method"] == "minmax" else moving_average_update
    ranges, recipes = calibrator.Calibrator("float.tflite", 1, qsv_update_func=update), recipe_manager.RecipeManager()
    recipes.load_quantization_recipe(tool.get_quantization_recipe())
    with np.load("calibration.npz") as values:
        samples = [
            {name: values[f"{number}-{order.index(each['index'])}"] for name, each in details.items()}
            for number in range(settings["samples"])
        ]
    ranges.calibrate({signature: samples}, recipes)
    ranges.save_calibration_result("ranges.json")


def main():
    from litert_quantizer import quantizer, recipe
    from litert_quantizer.utils.calibration_utils import load_calibration_results

    settings = json.loads(Path("quantise.json").read_text(encoding="utf-8"))
    tool = quantizer.Quantizer("float.tflite", recipe.static_wi8_ai8())
    for kind in ("INPUT", "OUTPUT", "PADV2"):  # It refuses the last, with which onnx2tf pads a MaxPool by -Inf.
        tool.update_quantization_recipe(".*", kind, algorithm_key="no_quantize")
    if not Path("ranges.json").exists():
        calibrate(tool, settings)
    for name in settings["keep_float"]:  # An operator is known by its outputs' names.
        tool.update_quantization_recipe(f"(^|;){re.escape(name)};", "*", algorithm_key="no_quantize")
    tool.quantize(load_calibration_results("ranges.json")[0]).export_model("model.tflite", overwrite=True)


if __name__ == "__main__":
    main()
