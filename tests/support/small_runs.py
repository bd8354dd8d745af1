"""A small healthy model, and ways to try it on a target."""

import numpy as np
from helpers import build, noise

from bisect_tool.targets.check import check_setup
from bisect_tool.targets.contract import Job, spec_of
from bisect_tool.targets.launch import launch

X = np.sin(noise(1, 3, 6, 8))


def around(middle, output="float[1,3,6,8]", **weights):
    text = f"g (float[1,3,6,8] x) => ({output} y) {{ first = Mul (x, gain)  a = Sin (first)  {middle}  y = Neg (b) }}"
    return build(text, 13, gain=np.float32(3), **weights)


def healthy():
    middle = "conv = Conv <kernel_shape=[3,3], strides=[1,1], pads=[1,1,1,1]> (a, w, bias)  b = Relu (conv)"
    return around(middle, w=noise(3, 3, 3, 3, scale=0.3), bias=noise(3, scale=0.1))


def faults(*arguments, **settings):
    return [check for check in check_setup(*arguments, **settings) if check.fault]


def keep_artifact(target, suffix, **options):
    with launch(target) as launched:
        converter = launched.converter(options, "fp32")
        converter.convert_ahead(Job(healthy(), {"x": X}, [spec_of("y", X)]))
        return next(launched.scratch.glob(f"*/model{suffix}")).replace(f"mine{suffix}")
