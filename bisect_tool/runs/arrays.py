"""Tensors as an .npz, under any name."""

import zipfile
from pathlib import Path

import numpy as np

from bisect_tool.graph.slicing import Tensors


def save_npz(path: Path, tensors: Tensors) -> None:
    """`np.savez` takes names as keywords, so it cannot save a tensor called `file`."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, value in tensors.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(value), allow_pickle=False)
