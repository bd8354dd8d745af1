"""Keep some layers of an ncnn model in float32: python ncnn_float32.py MODEL.param TYPE_OR_NAME,..."""

import sys
from pathlib import Path

NO_FLOAT16 = "31=3"  # In a layer's feature mask, bit 0 turns float16 arithmetic off, and bit 1 float16 storage.


def keep_in_float32(param: str, layers: str) -> None:
    """ncnn hands a masked layer its float16 input as it is. Before a Dropout, which has no float16, it widens that."""
    chosen = {each.strip() for each in layers.split(",")}
    magic, counts, *lines = Path(param).read_text(encoding="utf-8").splitlines()
    written: list[str] = []
    wide: set[str] = set()
    for line in lines:
        kind, name, reads, writes, *rest = line.split()
        if chosen.isdisjoint((kind, name)):
            written.append(line)
            continue
        for at, blob in enumerate(rest[: int(reads)]):
            if blob not in wide:
                rest[at] = f"{name}_wide{at}"
                written.append(f"Dropout {rest[at]} 1 1 {blob} {rest[at]}")
        wide.update(rest[int(reads) : int(reads) + int(writes)])
        written.append(" ".join([kind, name, reads, writes, *rest, NO_FLOAT16]))
    counts = " ".join(str(int(count) + len(written) - len(lines)) for count in counts.split())
    Path(param).write_text("\n".join([magic, counts, *written, ""]), encoding="utf-8")


if __name__ == "__main__":
    keep_in_float32(*sys.argv[1:])
