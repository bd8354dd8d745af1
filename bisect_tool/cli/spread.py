"""The options that `evaluate` and `suite` share."""

from pathlib import Path
from typing import Annotated

from typer import Option

Out = Annotated[Path | None, Option(metavar="DIR", help="A new or empty folder. Default: one under bisect-runs/.")]
Precision = Annotated[str, Option(metavar="fp32|fp16|int8", help="What the target computes in.")]
Settings = Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="A setting of the converter or runtime.")]
Python = Annotated[str | None, Option(metavar="PATH", help="Run the target in this environment of yours.")]
Device = Annotated[str | None, Option(metavar="adb[:SERIAL]|ssh://HOST", help="Convert here, run there.")]
Jobs = Annotated[int | None, Option("--jobs", "-j", metavar="N", help="How many processes share the work. Default: 1.")]
Cluster = Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")]
