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
ReportOutput = Annotated[
    Path, typer.Option("--output", "-o", help="The folder for the tables and the report.")
]
Bags = Annotated[
    list[Path],
    typer.Argument(metavar="BAG...", help="Bags as folders or files, or folders of bags."),
]
Topic = Annotated[str | None, typer.Option(help="The camera's topic, if there are several.")]
LabelFile = Annotated[
    Path | None, typer.Option("--labels", metavar="CSV", help="Rows of start, end and label.")
]
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="For every random choice.")]
Size = Annotated[
    int | None,
    typer.Option(min=32, max=1024, help="The side of the network's input, in pixels."),
]
TRAINING = "Training the backbone"
Epochs = Annotated[
    int | None,
    typer.Option(min=1, show_default="10, or 300 from scratch", rich_help_panel=TRAINING),
]
Batch = Annotated[
    int | None, typer.Option(help="Photos in a step, over all processes.", rich_help_panel=TRAINING)
]
LearningRate = Annotated[float | None, typer.Option(help="Adam's.", rich_help_panel=TRAINING)]
