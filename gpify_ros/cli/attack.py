from typing import Annotated

import typer

from gpify_ros.cli.options import Device, Json, Known, ModelFolder, ReportOutput
from gpify_ros.cli.output import progress

_SHOWN = ("confidence", "in_distribution_probability", "softmax_probability")
_HEADINGS = f"""\
{"":33}       Wrongly  AUROC
{"":23} Images Accepted accepted  GPify     Pr softmax"""


def attack(
    model_folder: ModelFolder,
    known: Known,
    output: ReportOutput,
    step: Annotated[float, typer.Option(help="Each step, in grey levels out of 255.")] = 1.0,
    budget: Annotated[
        float, typer.Option(help="The most that a pixel may change, likewise.")
    ] = 16.0,
    iterations: Annotated[int, typer.Option(min=1, help="The most steps.")] = 100,
    max_photos: Annotated[
        int, typer.Option(min=1, help="Takes a seeded sample of this size.")
    ] = 200,
    only: Annotated[
        list[str] | None, typer.Option(help="fgsm, bim, adaptive or faults. May be repeated.")
    ] = None,
    paper_flow: Annotated[
        bool, typer.Option("--paper-flow", help="Also fit and score the paper's flow.")
    ] = False,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Test a model against adversarial images and camera faults."""
    from gpify_ros.evaluation.attack import SECTIONS, attack_model
    from gpify_ros.model.bim import Budget
    from gpify_ros.reports import REPORT, summary_json

    with progress() as report:
        summary = attack_model(
            model_folder,
            known,
            output,
            budget=Budget(step, budget, iterations),
            max_photos=max_photos,
            tests=only or SECTIONS,
            paper_flow=paper_flow,
            device=device,
            report=report,
        )
    if as_json:
        print(summary_json(summary))
        return
    print(f"Attacked the {summary.attacked} of {summary.clean.count} photos that it gets right.\n")
    print(_HEADINGS)
    for section, title in SECTIONS.items():
        if getattr(summary, section):
            print(title)
        for row in getattr(summary, section):
            shares = (row.accepted, row.wrongly_accepted, *map(row.auroc.get, _SHOWN))
            cells = ["-" if share is None else f"{100 * share:.1f}" for share in shares]
            print(f"  {row.name:<22}{row.count:>6}{cells[0]:>9}{cells[1]:>9}", end="")
            print(f"{cells[2]:>7}{cells[3]:>7}{cells[4]:>8}")
    print(f"\nIn percent. Wrote {output / REPORT}, with JSON and CSV beside it.")
