from pathlib import Path
from typing import Annotated

import typer

from gpify_ros.cli.options import (
    TRAINING,
    Batch,
    Device,
    Epochs,
    Json,
    LearningRate,
    ReportOutput,
    Seed,
    Size,
)
from gpify_ros.cli.output import progress
from gpify_ros.paper.published import BACKBONES


def reproduce(
    photos: Annotated[
        Path, typer.Argument(metavar="PHOTOS", help="train/ and val/, as in ImageNet.")
    ],
    output: ReportOutput,
    backbone: Annotated[
        list[str] | None,
        typer.Option(help="A timm name. May be repeated.", show_default="the paper's four"),
    ] = None,
    known_classes: Annotated[int, typer.Option(min=2, help="The backbones learn these.")] = 100,
    unknown_classes: Annotated[int, typer.Option(min=1, help="They never see these.")] = 50,
    flow_photos: Annotated[int, typer.Option(min=1, help="From val/, to fit the flow.")] = 4000,
    test_photos: Annotated[int, typer.Option(min=1, help="From val/, to score.")] = 1000,
    max_attacks: Annotated[int, typer.Option(min=0, help="The most photos to attack.")] = 1000,
    iterations: Annotated[int, typer.Option(min=1, help="The most steps of an attack.")] = 100,
    size: Size = None,
    finetune: Annotated[
        bool,
        typer.Option("--finetune", help="Start from pretrained weights.", rich_help_panel=TRAINING),
    ] = False,
    epochs: Epochs = None,
    batch: Batch = None,
    learning_rate: LearningRate = None,
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Run the paper's experiments, and print its tables beside the published figures."""
    from gpify_ros.model.bim import Budget
    from gpify_ros.paper.experiment import Sizes
    from gpify_ros.paper.reproduce import reproduce_paper, tables
    from gpify_ros.reports import REPORT, summary_json
    from gpify_ros.training.finetune import TrainingOptions

    with progress() as report:
        summary = reproduce_paper(
            photos,
            output,
            backbone or BACKBONES,
            Sizes(known_classes, unknown_classes, flow_photos, test_photos),
            TrainingOptions(not finetune, epochs, batch, learning_rate),
            size=size,
            budget=Budget(iterations=iterations),
            max_attacks=max_attacks,
            seed=seed,
            device=device,
            report=report,
        )
    if summary is None:
        return
    if as_json:
        print(summary_json(summary))
        return
    for number, table in enumerate(tables(summary.backbones), 1):
        print(f"Table {number}. {table.title}", table.note, sep="\n")
        widths = [max(map(len, column)) for column in zip(*table.rows, strict=True)]
        print(
            *("  ".join(map(str.ljust, row, widths)).rstrip() for row in table.rows), "", sep="\n"
        )
    print("In percent. Brackets hold the paper's ImageNet figures, for its own backbones.")
    print(f"Wrote {output / REPORT}, with JSON and CSV beside it.")
