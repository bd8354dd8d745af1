"""The module and the line that a node comes from."""

import onnx
import pytest
from exported import HOME, TORCH, layered, with_trace
from hypothesis import given
from hypothesis import strategies as st

from bisect_tool.graph.source import ModuleGroup, Source, module_groups, source_of, without_metadata


def node(name="node_add", **fields):
    return onnx.NodeProto(name=name, op_type="Add", **fields)


def test_the_innermost_line_outside_torch_is_the_users():
    scopes = [("", "__main__.Net"), ("head.1", "torch.nn.modules.activation.Tanh")]
    frames = [(f"{HOME}/a.py", 3, "net(x)"), (f"{HOME}/b.py", 21, "self.head(x)"), (f"{TORCH}/activation.py", 9, "f()")]
    assert source_of(with_trace(node(), scopes, frames)) == Source("head.1", "Tanh", "b.py", 21, "self.head(x)")


@pytest.mark.parametrize(
    ("path", "file"),
    [
        ("/home/zelda/env/lib/python3.11/site-packages/timm/models/vit.py", "timm/models/vit.py"),
        ("C:\\Users\\zelda\\env\\Lib\\site-packages\\timm\\vit.py", "timm/vit.py"),
        ("C:\\Users\\zelda\\net.py", "net.py"),
        ("/home/zelda/torch/net.py", "net.py"),
    ],
)
def test_no_folder_of_the_exporting_machine_is_kept(path, file):
    assert source_of(with_trace(node(), [("", "Net")], [(path, 1, "x")])).file == file


@pytest.mark.parametrize(
    ("name", "module"),
    [
        ("/layers.0/attn/MatMul_1", "layers.0.attn"),
        ("/features/features.1/features.1.0/Gemm", "features.1.0"),
        ("/model.19/m.0/cv2/act/Sigmoid", "model.19.m.0.cv2.act"),
        ("/Sin", None),
        ("Identity.116", None),
    ],
)
def test_an_older_export_has_the_module_in_the_name(name, module):
    assert source_of(node(name)) == (module and Source(module))


def test_a_verbose_older_export_has_the_line_in_the_doc_string():
    trace = f"{TORCH}/linear.py(134): forward\n{HOME}/net.py(10): forward\n{HOME}/export.py(2): <module>\n"
    assert source_of(node("/attn/q/Gemm", doc_string=trace)) == Source("attn.q", "", "net.py", 10)


def test_sites_are_counted_among_the_modules_of_their_kind():
    model = [f"layers.{n}.{part}" for n in range(12) for part in ("attn.q", "mlp")] + ["head"]
    sites = ["layers.0.attn", "layers.0.attn", "layers.7.attn", "head"]
    assert module_groups(sites, model) == (ModuleGroup("layers.*.attn", 3, 2, 12), ModuleGroup("head", 1, 1, 1))


def test_a_copy_without_metadata_has_no_path_and_leaves_the_model_alone():
    model = layered()[0]
    model.doc_string = model.graph.doc_string = model.graph.input[0].doc_string = HOME
    assert (b"zelda" in without_metadata(model).SerializeToString(), model.doc_string) == (False, HOME)


@given(st.text(), st.text(), st.text("/\\:.ab"), st.text())
def test_no_metadata_gives_an_error_or_an_absolute_path(name, namespace, path, rest):
    made = node(name, doc_string=rest)
    made.metadata_props.add(key="namespace", value=namespace)
    made.metadata_props.add(key="pkg.torch.onnx.stack_trace", value=f'File "{path}", line 1, in f\n    {rest}')
    assert not (source_of(made) or Source()).file.startswith(("/", "\\"))
