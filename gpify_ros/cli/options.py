"""Arguments that several verbs share."""

from pathlib import Path
from typing import Annotated

import typer

ModelFolder = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A folder that `gpify train` wrote.")
]
Known = Annotated[
    Path, typer.Argument(metavar="KNOWN", help="New photos, in a folder for each class.")
]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON alone.")]
Output = Annotated[Path, typer.Option("--output", "-o", help="The model folder to write.")]
Unknown = Annotated[
    list[Path] | None,
    typer.Option(metavar="DIR", help="Photos of things in none of the classes. May be repeated."),
]
