"""The rewrites, in the order in which they are tried: the least change first.

A new one is a function with the `rewrite` decorator, in a file of this folder, and its name in `ORDER`.
"""

import pkgutil
from importlib import import_module

from bisect_tool.rewrite.rule import Rewrite
from bisect_tool.rewrite.rules.widen import WIDENINGS

ORDER = """
    drop-no-op fold-constant contrib-formula contrib-normalisation contrib-attention unpacked-weights drop-nan-guard
    guarded-softmax explicit-pads spell-defaults omit-defaults all-axes positive-indices boxes-as-corners full-rank
    stable-softplus stable-logsumexp stable-variance separate-pad pad-by-concat average-over-ones stride-as-slice
    pad-as-slice gemm-as-matmul vector-as-matrix batchnorm-as-affine broadcast-constants odd-erf formula logic
    stable-softmax plain-reduce sum-as-mean mean-as-sum reduce-as-matmul plain-normalisation argmax-by-comparison
    smallest-as-largest explicit-cast float-exponent unsigned-division mod-by-floor wide-integers cast-before-product
    plain-quantisation resize-as-gather resize-as-matmul slice-by-rows slice-as-gather split-as-slices
    squeeze-as-reshape tile-as-concat gather-as-slices gather-as-matmul blocks-as-conv flat-concat lp-pool-as-average
    triangle-as-product grid-as-matmul dft-as-matmul stft-as-conv one-hot-by-comparison cumsum-as-matmul
    det-by-cofactors function-body rotation-as-matmul max-of-slices average-as-conv pool-by-axis plain-kernel
    transposed-as-conv
    flat-elementwise scatter-as-gather scatter-as-matmul moves-as-gather slice-two-axes reduce-two-axes columns-as-conv
    reflected-grid sampling-as-matmul sampling-as-gather einsum-as-matmul einsum-as-sum matmul-as-sum if-as-where
    unrolled float-mask low-rank spare-batch always-finite resize-by-axis window-in-2d stft-as-2d-conv unrolled-loop
    unrolled-scan exp-as-square zero-apart linear-as-matmul
"""

_MODULES = [import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__)]
BY_NAME = {each.name: each for module in _MODULES for each in vars(module).values() if isinstance(each, Rewrite)}
BARRIERS = tuple(BY_NAME[f"barrier-{kind}"] for kind in ("max", "neg", "flat", "copy"))
REWRITES = (*(BY_NAME[name] for name in ORDER.split()), *WIDENINGS, BY_NAME["barrier-before"])
