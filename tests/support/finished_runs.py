"""Real runs for `show` and `explore` to open. Each is made once, and every test gets its own copy."""

import asyncio
import json

import numpy as np
from helpers import build, copy_of_run, noise

from bisect_tool.runs.drilldown.session import Session
from bisect_tool.ui.explorer.app import Explorer

HOSTILE = ["[bold red]x[/] [@click=app.quit]y[/]", "\x1b[2J\x1b]0;owned\x07\u202e\n", "[/]", "../../" + "字" * 400]


def fusion():
    """MNN moves the Add into the Conv's bias, across the Relu."""
    text = """g (float[1,4,7,6] x) => (float[1,4,7,6] y) {
        first = Abs(x) conv = Conv<pads=[1,1,1,1]>(first, w, b) relu = Relu(conv) add = Add(relu, c)
        after = Sin(add) side = Cos(first) y = Add(after, side) }"""
    return build(text, w=noise(4, 4, 3, 3, scale=0.3), b=noise(4, seed=1), c=noise(1, 4, 1, 1, seed=2)), "mnn", {}


def wrong_operator():
    """MNN's fmod takes the divisor's sign. It also folds the Tanh into the MatMul, under the MatMul's name."""
    text = """g (float[2,6] x) => (float[2,6] y) {
        product = MatMul(x, w) squashed = Tanh(product) shifted = Sub(x, squashed)
        rest = Mod<fmod=1>(shifted, d) y = Neg(rest) }"""
    return build(text, w=noise(6, 6), d=np.float32([2, -2, 3, -3, 4, 4])), "mnn", {}


def fused_relu():
    """Even as an output of the model, MNN's Conv holds the values after the Relu."""
    text = """g (float[1,4,1] x) => (float[1,8] y) {
        conv = Conv<pads=[1,1]>(x, w, b) relu = Relu(conv) y = Gather<axis=2>(relu, first) }"""
    return build(text, w=noise(8, 4, 3), b=noise(8, seed=1), first=np.int64(0)), "mnn", {}


def hostile():
    model = build("g (float[6] x) => (float[6] y) { a = Abs(x) b = Neg(a) c = Mod<fmod=1>(b, d) y = Neg(c) }")
    model.graph.initializer.extend(wrong_operator()[0].graph.initializer[1:])
    for node, name in zip(model.graph.node, [HOSTILE[0], HOSTILE[2], HOSTILE[1], HOSTILE[3]], strict=True):
        node.name = name
    model.graph.node[2].output[0] = model.graph.node[3].input[0] = "[/red]\x1b[31m"
    return model, "mnn", {}


def tie():
    """onnxruntime turns 1 / a * a into a / a. For 41 that is 1 and no longer just below it, and the first wins."""
    text = """g (float[1,2] x) => (int64[1,1] y) {
        a = Abs(x) inverse = Div(one, a) scores = Mul(inverse, x) y = ArgMax<axis=1>(scores) }"""
    return build(text, one=np.float32(1)), "onnxruntime==1.31.1", {"inputs": {"x": np.float32([[41, 2]])}}


def drift():
    turns = " ".join(f"h{step + 1} = MatMul(h{step}, w)" for step in range(60))
    rotation = np.linalg.qr(noise(16, 16))[0].astype(np.float32)
    model = build(f"g (float[16,16] h0) => (float[16,16] h60) {{ {turns} }}", w=rotation)
    return model, "onnxruntime", {"precision": "fp16", "tolerance": 0.0015}


def bodies():
    """onnxruntime folds the Transpose into the MatMul, which ignores it for a vector."""
    text = """g (float[5,5] given, float[5] v, bool flag) => (float[5] y) {
        x = Neg(given)
        branch = If(flag) <
            then_branch = t () => (float[5] kept) {
                flipped = Transpose<perm=[1,0]>(x) product = MatMul(flipped, v) kept = Neg(product) },
            else_branch = e () => (float[5] other) { other = Abs(v) }>
        y = Loop(trips, , branch) <body = b (int64 i, bool go, float[5] h) => (bool on, float[5] halved) {
            on = Identity(go) halved = Mul(h, half) }> }"""
    inputs = {"given": noise(5, 5), "v": noise(5, seed=1), "flag": np.array(True)}
    return build(text, trips=np.int64(3), half=np.float32(0.5)), "onnxruntime==1.31.1", {"inputs": inputs}


def refused():
    return build("g (float[2,6] x) => (float[2,6] y) { a = Sin(x) b = Hardmax(a) y = Cos(b) }"), "mnn", {}


def function():
    text = """g (float[4] x) => (float[4] y) { once = local.twice(x) y = local.twice(once) }
        <domain: "local", opset_import: ["": 17]> twice (p) => (q) { inner = Sin(p) q = Add(inner, inner) }"""
    return build(text), "onnxruntime", {}


def long_chain():
    steps = " ".join(f"h{step + 1} = {'Sin' if step % 2 else 'Cos'}(h{step})" for step in range(10_000))
    model = build(f"g (float[4] h0) => (float[4] h10000) {{ {steps} }}")
    return model, "onnxruntime", {}


run_of = copy_of_run


def edit_report(run, change):
    report = json.loads((run / "report.json").read_text())
    change(report)
    (run / "report.json").write_text(json.dumps(report))


def unpacked(case):
    """As a bundle is on another machine: no model, no inputs, no log."""
    run = run_of(case)
    edit_report(run, lambda report: report["model"].update(path="model.onnx"))
    for name in ("inputs.npz", "target.log"):
        (run / name).unlink()
    return run


class User:
    """Presses keys, and reads the screen."""

    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app

    @property
    def screen(self):
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    @property
    def selected(self):
        return self.app.nodes.selected.label

    async def press(self, *keys):
        await self.pilot.press(*keys)

    async def until(self, condition):
        async with asyncio.timeout(120):
            while not condition():
                await self.pilot.pause(0.02)

    async def sees(self, *texts):
        try:
            await self.until(lambda: all(text in self.screen for text in texts))
        except TimeoutError:
            raise AssertionError(f"Not all of {texts} are on the screen:\n{self.screen}") from None
        return self.screen

    def line(self, text):
        """The row of the node list that holds `text`, in words."""
        rows = (line[: self.app.nodes.region.right] for line in self.screen.splitlines()[self.app.nodes.region.y :])
        return next(row for row in rows if text in row).split()


def explore(run, story, size=(80, 24), **options):
    async def main():
        async with Explorer(Session(run, **options)).run_test(size=size) as pilot:
            await pilot.pause()
            await story(User(pilot))

    asyncio.run(main())
