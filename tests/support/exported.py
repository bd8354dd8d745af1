"""A model with the metadata that torch's exporter leaves on nodes, without torch."""

import numpy as np
from helpers import build, noise

HOME = "/home/zelda/secret-project"
TORCH = "/home/zelda/.venv/lib/python3.11/site-packages/torch/nn/modules"


def with_trace(node, scopes, frames):
    """`scopes` are (module, class), and `frames` are (file, line, code), both with the outermost first."""
    namespace = "/".join(f"{module}: {kind}" for module, kind in [*scopes, (node.name, "aten.op.default")])
    trace = "\n".join(f'File "{file}", line {line}, in forward\n    {code}' for file, line, code in frames)
    node.metadata_props.add(key="namespace", value=namespace)
    node.metadata_props.add(key="pkg.torch.onnx.stack_trace", value=trace.replace("\nFile", "\n  File"))
    return node


def layered():
    """Three layers, each with an fmod in its attention, where MNN takes the divisor's sign."""
    layers = " ".join(
        f"wide{n} = Mul(h{n}, gain) rest{n} = Mod<fmod=1>(wide{n}, d) low{n} = Sub(rest{n}, d) h{n + 1} = Sin(low{n})"
        for n in range(3)
    )
    text = f"g (float[2,6] h0) => (float[2,6] y) {{ {layers} y = Neg(h3) }}"
    model = build(text, gain=noise(6, seed=3, scale=3), d=np.abs(noise(6, seed=4)) + 0.5)
    for place, node in enumerate(model.graph.node):
        layer, step = divmod(place, 4)
        scopes, frames = [("", "__main__.Net")], [(f"{HOME}/net.py", 30, "x = layer(x)")]
        if layer < 3:
            part, kind = ("attn", "Attention") if step < 2 else ("mlp", "Mlp")
            scopes += [(f"layers.{layer}", "blocks.Block"), (f"layers.{layer}.{part}", f"blocks.{kind}")]
            frames.append((f"{HOME}/blocks.py", 10 + step, f"x = torch.{node.op_type.lower()}(x)"))
        node.name = f"node_{node.op_type}_{place}"
        with_trace(node, scopes, frames)
    return model, "mnn", {}
