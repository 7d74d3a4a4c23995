"""The options that say where work runs."""

from typing import Annotated, Literal

from typer import Option

_WHERE = "Where it runs"

Device = Annotated[
    Literal["cpu", "gpu", "tpu"] | None,
    Option(help="Use every one of this kind, or fail if there is none.", rich_help_panel=_WHERE),
]
Scheduler = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Of a Dask cluster: tcp://host:8786.", rich_help_panel=_WHERE),
]
Workers = Annotated[
    int | None,
    Option(metavar="N", help="Processes. By default, one for each core.", rich_help_panel=_WHERE),
]
