"""Building a shipped folder's C++ program with a real runtime's headers and library, and running it."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from filelock import FileLock

from bisect_tool.convert.cpp.program import field_names
from bisect_tool.targets import environments
from bisect_tool.targets.registry import parse_target

DOWNLOADS = Path(__file__).parents[2] / ".venv" / "runtimes"
GIVEN_FLAGS = "BISECT_MODEL_TEST_{}_FLAGS"


def build_program(ship):
    """It returns a function from samples to their outputs, or to the words of each one's error."""
    described = json.loads((ship / "model.json").read_text())
    line = ["c++", "-std=c++17", "-Wall", "-Werror", ship / "run.cpp", "-o", "run", *flags_for(described["target"])]
    _call(*line)
    inputs, outputs = field_names(described)

    def run(*samples):
        folders = [Path(f"call{at}") for at in range(len(samples))]
        for folder, sample in zip(folders, samples, strict=True):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            for name, field in inputs.items():
                np.save(folder / field, sample[name])
        done = subprocess.run(["./run", ship, *folders], capture_output=True, text=True)
        errors = dict(line.split(": ", 2)[1:] for line in done.stderr.splitlines() if line.startswith("Error: call"))
        assert done.returncode == bool(errors), done.stderr
        return [
            errors.get(folder.name) or {name: np.load(folder / f"{field}.npy") for name, field in outputs.items()}
            for folder in folders
        ]

    return run


def flags_for(target):
    if given := os.environ.get(GIVEN_FLAGS.format(target.upper())):
        return shlex.split(given)
    if target == "mnn":
        pytest.skip(f"No package has MNN's headers. Give the flags for your own build in {GIVEN_FLAGS.format('MNN')}.")
    return {"ncnn": _ncnn, "onnxruntime": _onnxruntime, "openvino": _openvino, "tflite": _tflite}[target]()


def _call(*line, **settings):
    done = subprocess.run(line, capture_output=True, text=True, **settings)
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout


def _made(name, make):
    """Once, and kept for later runs."""
    folder = DOWNLOADS / name
    DOWNLOADS.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (folder / "finished").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            make(folder)
            (folder / "finished").touch()
    return folder


def from_conda_forge(package):
    def make(folder):
        _call("micromamba", "create", "-qy", "-p", folder / "prefix", "-c", "conda-forge", "--no-deps", package)

    return _made(package.replace("*", ""), make) / "prefix"


def _openvino():
    """Its wheel has both."""
    [home] = environments.install(parse_target("openvino")).parents[1].glob("lib/*/site-packages/openvino")
    return ["-isystem", home / "include", *home.glob("libs/libopenvino.so*"), f"-Wl,-rpath,{home / 'libs'}"]


def _onnxruntime():
    """The wheel's library, which also serves the headers of earlier releases."""
    headers = from_conda_forge("onnxruntime-cpp=1.24.2=*cpu") / "include/onnxruntime/core/session"
    [library] = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*")
    Path("libonnxruntime.so.1").symlink_to(library)
    return ["-isystem", headers, library, "-Wl,-rpath,$ORIGIN"]


def _ncnn():
    """Its wheel exports nothing, so the same release's source package is built, with the plain kernels alone."""
    version = f"1.0.{parse_target('ncnn').version}"

    def make(folder):
        # Its setup.py gives today's date as the version, so pip takes it by its link, and not by its name.
        pip = (sys.executable, "-m", "pip")
        link = re.search(rf"\S+://\S+/ncnn-{version}\.tar\.gz", _call(*pip, "index", "versions", "-vv", "ncnn"))[0]
        _call(*pip, "download", "--no-deps", link, cwd=folder)
        with tarfile.open(folder / f"ncnn-{version}.tar.gz") as archive:
            archive.extractall(folder, filter="data")
        off = [f"-DNCNN_{each}=OFF" for each in ("OPENMP", "PIXEL", "C_API", "RUNTIME_CPU", "SSE2", "AVX")]
        off += [f"-DNCNN_BUILD_{each}=OFF" for each in ("TOOLS", "EXAMPLES", "BENCHMARK")]
        build = ["-S", f"ncnn-{version}", "-B", "build", "-DCMAKE_BUILD_TYPE=None", "-DCMAKE_INSTALL_LIBDIR=lib"]
        _call("cmake", *build, "-DNCNN_TARGET_ARCH=generic", f"-DCMAKE_INSTALL_PREFIX={folder}", *off, cwd=folder)
        _call("cmake", "--build", "build", "--target", "install", cwd=folder)

    folder = _made(f"ncnn-{version}", make)
    return ["-isystem", folder / "include/ncnn", folder / "lib/libncnn.a", "-pthread"]


def _tflite():
    """LiteRT's wheel exports no interpreter. Debian's unstable suite has TensorFlow Lite, with its own libc."""

    def make(folder):
        mirror = _call("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()[0]
        for name in ("lists/partial", "archives/partial", "none"):
            (folder / name).mkdir(parents=True)
        (folder / "status").touch()
        keys = "/usr/share/keyrings/debian-archive-keyring.gpg"
        (folder / "sources.list").write_text(f"deb [signed-by={keys}] {mirror} sid main\n")
        places = {"Cache": "", "State::Lists": "lists", "State::status": "status"}
        places |= {"Etc::sourcelist": "sources.list", "Etc::sourceparts": "none"}
        apt = ["apt-get", "-qq", *(f"-oDir::{key}={folder / name}" for key, name in places.items())]
        _call(*apt, "update")
        packages = ("libtensorflow-lite-dev", "libflatbuffers-dev")
        _call(*apt, "install", "-y", "--download-only", "--no-install-recommends", *packages)
        for package in folder.glob("archives/*.deb"):
            _call("dpkg-deb", "-x", package, folder)

    root = _made("tensorflow-lite", make) / "usr"
    [library] = root.glob("lib/*/libtensorflow-lite.so")
    [loader] = library.parent.glob("ld-linux*")
    linker = f"-Wl,--allow-shlib-undefined,--disable-new-dtags,-rpath,{library.parent},--dynamic-linker,{loader}"
    return ["-idirafter", root / "include", library, linker]
