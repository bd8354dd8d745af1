"""Options that several commands take."""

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
