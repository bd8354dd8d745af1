"""Real runs for the tests of the reports. Each is made once, and every test gets its own copy."""

import numpy as np
from helpers import build, copy_of_run, noise

from bisect_tool.runs.folder import read_run

HOSTILE = "</script><img src=x onerror=alert(1)><!-- `|@octocat #12 [a](http://b.c) **d** {{ 7*7 }} \"'"


def wrong_operator():
    """MNN's fmod takes the divisor's sign."""
    text = """g (float[1,3,4,6] x) => (float[1,3,4,6] y) {
        far = Sin(x) near = Mul(far, gain) rest = Mod<fmod=1>(near, d) after = Neg(rest) y = Tanh(after) }"""
    return build(text, gain=noise(6, seed=3, scale=3), d=np.abs(noise(6, seed=4)) + 0.5), "mnn", {}


def hostile():
    model, target, settings = wrong_operator()
    before, culprit, after = model.graph.node[1:4]
    before.name, culprit.name = "\x1b[2J\u202e\n# " + "字" * 5000, HOSTILE
    culprit.output[0] = after.input[0] = "<img src=y onerror=alert(2)>"
    return model, target, settings


def fusion():
    """MNN moves the Add into the Conv's bias, across the Relu. Looking at inner tensors hides it."""
    text = """g (float[1,4,7,6] x) => (float[1,4,7,6] y) {
        first = Abs(x) conv = Conv<pads=[1,1,1,1]>(first, w, b) relu = Relu(conv) add = Add(relu, c) y = Sin(add) }"""
    return build(text, w=noise(4, 4, 3, 3, scale=0.3), b=noise(4, seed=1), c=noise(1, 4, 1, 1, seed=2)), "mnn", {}


def tie():
    """MNN takes equal scores in another order."""
    model = build("g (float[1,24] x) => (int64[1,12] at) { s = Abs(x) best, at = TopK(s, k) }", k=np.array([12]))
    return model, "mnn", {"inputs": {"x": np.tile(np.float32([0.25, 0.75]), (1, 12))}}


def near_tie():
    """In float16 the two best scores become equal, and the first wins."""
    text = "g (float[1,4] x) => (int64[1,1] y) { scores = Abs(x) y = ArgMax<axis=1>(scores) }"
    inputs = {"x": np.float32([[0.25, 0.75, 0.5, 0.75 + 2**-16]])}
    return build(text), "onnxruntime", {"precision": "fp16", "inputs": inputs}


def in_a_branch():
    """onnxruntime folds the Pad into the MaxPool, which then pads with -inf instead of 0."""
    text = """g (float[1,2,6,6] given, bool flag) => (float[1,2,4,4] y) {
        x = Neg(given)
        y = If(flag) <
            then_branch = t () => (float[1,2,4,4] kept) {
                padded = Pad(x, pads) pooled = MaxPool<kernel_shape=[2,2], strides=[2,2]>(padded) kept = Neg(pooled) },
            else_branch = e () => (float[1,2,4,4] other) { other = AveragePool<kernel_shape=[3,3]>(x) }> }"""
    inputs = {"given": np.abs(noise(1, 2, 6, 6)), "flag": np.array(True)}
    return build(text, pads=np.array([0, 0, 1, 1, 0, 0, 1, 1])), "onnxruntime==1.31.1", {"inputs": inputs}


def refused():
    return build("g (float[2,6] x) => (float[2,6] y) { a = Sin(x) b = Hardmax(a) y = Cos(b) }"), "mnn", {}


def healthy():
    return build("g (float[4] x) => (float[4] y) { a = Sin(x) y = Cos(a) }"), "onnxruntime", {}


def run_of(case):
    return read_run(copy_of_run(case).absolute())


def two_faults():
    """MNN's fmod takes the divisor's sign, and its ScatterND does not add. 200 right nodes lie before them."""
    chain = " ".join(f"h{step + 1} = {'Neg' if step % 2 else 'Sin'}(h{step})" for step in range(200))
    text = f"""g (float[4,6] h0) => (float[4,6] y) {{ {chain}
        product = MatMul(h200, w) squashed = Tanh(product) wide = Mul(squashed, gain) rest = Mod<fmod=1>(wide, d)
        moved = Abs(rest) added = ScatterND<reduction="add">(moved, rows, updates) y = Neg(added) }}"""
    weights = {"w": noise(6, 6, scale=3), "gain": noise(6, seed=3, scale=3), "d": np.abs(noise(6, seed=4)) + 0.5}
    model = build(text, rows=np.array([[1], [3]]), updates=noise(2, 6, seed=5), **weights)
    model.graph.node[-3].output[0] = model.graph.node[-2].input[0] = "magnitudes"
    return model, "mnn", {}


def two_faults_with_all():
    model, target, _ = two_faults()
    return model, target, {"find_all": True}


def scores_beside_boxes():
    """fmod is off by hundreds in two columns, and by a few hundredths in the third."""
    model = build("g (float[10,3] x) => (float[10,3] y) { y = Mod<fmod=1>(x, d) }", d=np.float32([600, 400, 0.05]))
    x = np.tile(np.float32([500, 300, 0.04]), (10, 1))
    x[2, 0], x[7, 2] = -100, -0.01
    return model, "mnn", {"inputs": {"x": x}}


def fan_out():
    """The Mod has more readers than a drawing shows, and two edges skip a rank."""
    readers = " ".join(f"r{n} = Add(rest, c{n})" for n in range(6))
    text = f"""g (float[2,6] x) => (float[2,6] y) {{ a = Sin(x) b = Abs(a) c = Add(b, c0) rest = Mod<fmod=1>(a, c)
        {readers} y = Sum(r0, r1, r2, r3, r4, r5, rest) }}"""
    return build(text, **{f"c{n}": np.float32([n + 1]) for n in range(6)}), "mnn", {}


def one_branch():
    text = """g (float[4] x, bool flag) => (float[4] y) { y = If(flag) <
        then_branch = t () => (float[4] a) { a = Sin(x) }, else_branch = e () => (float[4] b) { b = Cos(x) }> }"""
    return build(text), "onnxruntime", {"precision": "fp32"}


def two_kinds():
    """MNN lacks Hardmax, and its fmod is wrong at two sites."""
    text = """g (float[4,6] x) => (float[4,6] y) { a = Sin(x) hard = Hardmax(a) sum = Add(hard, a)
        m = Constant<value=float {0.3}>() first = Mod<fmod=1>(sum, m) b = Neg(first) y = Mod<fmod=1>(b, n) }"""
    return build(text, n=np.float32(0.07)), "mnn", {"find_all": True}


def crash():
    text = "g (float[2,6] x) => (float[2,6] y) { a = Sin(x) b = LogSoftmax(a) y = Cos(b) }"
    return build(text), "mnn", {}


def outlier_in_int8():
    """One channel is scaled up and back, which leaves the others no steps of 8 bits."""
    text = "g (float[1,3,12,16] x) => (float[1,3,12,16] y) { wide = Mul(x, up) back = Mul(wide, down) y = Tanh(back) }"
    up = np.float32([1, 1, 300]).reshape(3, 1, 1)
    return build(text, up=up, down=1 / up), "onnxruntime", {"precision": "int8"}


def long_chain():
    chain = " ".join(f"h{step + 1} = Neg(h{step})" for step in range(3_200))
    text = f"g (float[4] h0) => (float[4] y) {{ {chain} y = Mod<fmod=1>(h3200, d) }}"
    return build(text, d=np.float32(0.3)), "mnn", {"inputs": {"h0": np.float32([1, -1, 2, -2])}}


def black_bars():
    """The application pads its letterbox with black, where the input has grey."""
    model = build("g (float[1,3,8,8] x) => (float[1,3,8,8] y) { y = Sin(x) }")
    right, black = (np.full((1, 3, 8, 8), level / 255, np.float32) for level in (114, 0))
    right[:, :, 2:6] = black[:, :, 2:6] = np.random.default_rng(0).integers(1, 256, (3, 4, 8)) / 255
    np.save("app.npy", np.sin(black))
    return model, "onnxruntime", {"inputs": {"x": right}, "observed": "app.npy"}
