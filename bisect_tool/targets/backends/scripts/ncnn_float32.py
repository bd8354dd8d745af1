"""Keep some layers of an ncnn model in float32: python ncnn_float32.py MODEL.param TYPE_OR_NAME,..."""

import sys
from pathlib import Path

NO_FLOAT16 = " 31=3"  # In a layer's feature mask, bit 0 turns float16 arithmetic off, and bit 1 float16 storage.


def keep_in_float32(param: str, layers: str) -> None:
    chosen = {each.strip() for each in layers.split(",")}
    magic, counts, *lines = Path(param).read_text(encoding="utf-8").splitlines()
    lines = [line if chosen.isdisjoint(line.split()[:2]) else line + NO_FLOAT16 for line in lines]
    Path(param).write_text("\n".join([magic, counts, *lines, ""]), encoding="utf-8")


if __name__ == "__main__":
    keep_in_float32(*sys.argv[1:])
