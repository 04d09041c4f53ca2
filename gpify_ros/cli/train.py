from pathlib import Path
from typing import Annotated, Literal

import typer

from gpify_ros.cli.options import (
    TRAINING,
    Batch,
    Device,
    Epochs,
    Json,
    LearningRate,
    Output,
    Seed,
    Size,
    Unknown,
)
from gpify_ros.cli.output import as_json_line, expectations, progress
from gpify_ros.confidence.evidence import Goal, Reference
from gpify_ros.errors import InputError
from gpify_ros.settings import DEFAULT_BACKBONE

_OWN = "Your own classifier"
_TRAINS = ("--finetune", "--from-scratch")
_NEEDS = {
    "--reference": ("--recipe paper",),
    "--class-names": ("--classifier",),
    **dict.fromkeys(("--epochs", "--batch", "--learning-rate", "--checkpoint"), _TRAINS),
    "--from-scratch": ("--backbone",),
}
_CLASHES = (
    _TRAINS,
    ("--from-scratch", "--weights"),
    *(("--classifier", other) for other in ("--backbone", *_TRAINS)),
)


def train(
    photos: Annotated[Path, typer.Argument(metavar="PHOTOS", help="A folder for each class.")],
    output: Output,
    unknown: Unknown = None,
    backbone: Annotated[
        str | None,
        typer.Option(
            help="A timm name. efficientnet_b0 suits small computers.",
            show_default=DEFAULT_BACKBONE,
        ),
    ] = None,
    weights: Annotated[
        Path | None, typer.Option(help="The network's weights, in place of a download.")
    ] = None,
    size: Size = None,
    classifier: Annotated[
        str | None,
        typer.Option(
            help="Keep this network and its head: a timm name, torchvision:NAME, or a checkpoint.",
            rich_help_panel=_OWN,
        ),
    ] = None,
    class_names: Annotated[
        Path | None, typer.Option(help="A line for each of its outputs.", rich_help_panel=_OWN)
    ] = None,
    finetune: Annotated[
        bool, typer.Option("--finetune", help="From pretrained weights.", rich_help_panel=TRAINING)
    ] = False,
    from_scratch: Annotated[
        bool, typer.Option("--from-scratch", help="As in the paper.", rich_help_panel=TRAINING)
    ] = False,
    epochs: Epochs = None,
    batch: Batch = None,
    learning_rate: LearningRate = None,
    checkpoint: Annotated[
        Path | None,
        typer.Option(show_default="MODEL.checkpoint.safetensors", rich_help_panel=TRAINING),
    ] = None,
    roi: Annotated[
        str,
        typer.Option(
            metavar="LEFT,TOP,WIDTH,HEIGHT",
            help="The part of each frame to classify, in shares of the frame or in pixels.",
        ),
    ] = "0,0,1,1",
    recordings: Annotated[
        bool, typer.Option("--recordings", help="Each subfolder of a class is one recording.")
    ] = False,
    recipe: Annotated[
        Literal["default", "paper"], typer.Option(help="paper needs thousands of photos.")
    ] = "default",
    reference: Annotated[
        Reference | None, typer.Option(help="For the paper's Pr. By default, optimised.")
    ] = None,
    max_risk: Annotated[
        float, typer.Option(help="The share of accepted frames that may be wrong.")
    ] = Goal.max_risk,
    unknown_share: Annotated[
        float, typer.Option(help="The share of all frames expected to show unknown things.")
    ] = Goal.unknown_share,
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Turn a folder of photos into a model, and say how far to trust it."""
    from gpify_ros.images.preprocessing import parse_box

    goal, box = Goal(max_risk, unknown_share), parse_box(roi)
    _check_together(
        {
            "--reference": reference,
            "--recipe paper": recipe == "paper",
            "--backbone": backbone,
            "--weights": weights,
            "--classifier": classifier,
            "--class-names": class_names,
            "--finetune": finetune,
            "--from-scratch": from_scratch,
            "--epochs": epochs,
            "--batch": batch,
            "--learning-rate": learning_rate,
            "--checkpoint": checkpoint,
        }
    )
    if recipe == "paper":
        reference = reference or Reference.OPTIMISED

    from gpify_ros.training.finetune import TrainingOptions
    from gpify_ros.training.train import NetworkSource, checkpoint_of, train_model

    asked = TrainingOptions(from_scratch, epochs, batch, learning_rate)
    training = asked if finetune or from_scratch else None
    source = NetworkSource(
        backbone or DEFAULT_BACKBONE, weights, size, classifier, class_names, training, checkpoint
    )
    with progress() as report:
        trained = train_model(
            photos,
            output,
            source,
            unknown=unknown or (),
            roi=box,
            recordings=recordings,
            reference=reference,
            goal=goal,
            seed=seed,
            device=device,
            report=report,
        )
    if trained is None:
        return
    model_id, manifest = trained
    if as_json:
        print(as_json_line(model_id, manifest))
        return
    photo_count = sum(manifest.photos_per_class)
    print(f"Wrote {output}: {len(manifest.classes)} classes, {photo_count} photos.")
    print(*expectations(manifest), sep="\n")
    if training:
        print(f"While {checkpoint_of(output, source)} is kept, a rerun skips the training.")


def _check_together(options: dict[str, object]) -> None:
    """An option that would have no effect is refused."""
    given = {name for name, value in options.items() if value is not None and value is not False}
    for name, companions in _NEEDS.items():
        if name in given and given.isdisjoint(companions):
            raise InputError(f"{name} has no effect alone: give {' or '.join(companions)} too")
    for first, second in _CLASHES:
        if given >= {first, second}:
            raise InputError(f"{first} and {second} do not go together: give one of them")
