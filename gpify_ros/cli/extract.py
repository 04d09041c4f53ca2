import json
from pathlib import Path
from typing import Annotated

import typer

from gpify_ros.cli.options import Bags, Json, LabelFile, Topic
from gpify_ros.cli.output import progress


def extract(
    bags: Bags,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The folder of photos to make or add to.")
    ],
    topic: Topic = None,
    labels: LabelFile = None,
    label: Annotated[
        str | None, typer.Option(help="One class, or unknown, for every frame.")
    ] = None,
    max_rate: Annotated[
        float, typer.Option(min=0, help="The most frames to take in a second. 0 is no limit.")
    ] = 0,
    as_json: Json = False,
) -> None:
    """Turn bags into the folders of photos that train reads."""
    from gpify_ros.data.extract import extract_photos

    with progress() as report:
        done = extract_photos(
            bags, output, topic=topic, labels=labels, label=label, max_rate=max_rate, report=report
        )
    if as_json:
        print(json.dumps(vars(done)))
    else:
        for title, counts in (
            (f"New photos in {output}", done.written),
            ("Left out", done.skipped),
        ):
            listed = ", ".join(f"{name} {count}" for name, count in sorted(counts.items()))
            print(f"{title}: {listed or 'none'}.")
    raise typer.Exit(2 if done.failed else 0)
