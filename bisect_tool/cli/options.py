"""Options that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Option

IMAGES = "Images, read as (pixel / 255 - mean) * scale"

Fit = Annotated[
    str | None,
    Option(metavar="HOW", help="resize (default), letterbox, or crop at the centre.", rich_help_panel=IMAGES),
]
Mean = Annotated[
    str | None, Option(metavar="M[,M,M]", help="Default: 0. As in 0.485,0.456,0.406.", rich_help_panel=IMAGES)
]
Scale = Annotated[
    str | None, Option(metavar="S[,S,S]", help="Default: 1. As in 1/0.229, or 255.", rich_help_panel=IMAGES)
]
Bgr = Annotated[bool, Option("--bgr", help="The model takes BGR, not RGB.", rich_help_panel=IMAGES)]

Out = Annotated[Path | None, Option(metavar="DIR", help="A new or empty folder. Default: one under bisect-runs/.")]
Precision = Annotated[str, Option(metavar="fp32|fp16|int8", help="What the target computes in.")]
Settings = Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="A setting of the converter or runtime.")]
Python = Annotated[str | None, Option(metavar="PATH", help="Run the target in this environment of yours.")]
Device = Annotated[str | None, Option(metavar="adb[:SERIAL]|ssh://HOST", help="Convert here, run there.")]
Jobs = Annotated[int | None, Option("--jobs", "-j", metavar="N", help="How many processes share the work. Default: 1.")]
Cluster = Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")]
