"""Trains a model and writes its folder."""

from collections.abc import Sequence
from functools import partial
from importlib import import_module
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from gpify_ros.confidence.evidence import Goal, Reference
from gpify_ros.confidence.examples import Examples
from gpify_ros.confidence.paper_recipe import fit_paper
from gpify_ros.confidence.recipe import fit_default
from gpify_ros.confidence.scores import Scorer
from gpify_ros.dataset import scan_dataset, scan_unknown, with_own_unknowns
from gpify_ros.destination import check_outside
from gpify_ros.model.backbone import pretrained_backbone
from gpify_ros.model.devices import choose_device
from gpify_ros.model.folder import check_destination, write_model
from gpify_ros.model.manifest import DEFAULT_BACKBONE, Manifest
from gpify_ros.model.probes import FrameProbes, Probes
from gpify_ros.progress import Report
from gpify_ros.training.features import extract_features
from gpify_ros.training.recordings import recording_numbers
from gpify_ros.training.roi import region_of

_LIBRARIES = ("gpify_ros", "numpy", "sklearn", "timm", "torch")


def train_model(
    photos: Path,
    output: Path,
    *,
    backbone_name: str = DEFAULT_BACKBONE,
    weights: Path | None = None,
    unknown: Sequence[Path] = (),
    roi: Sequence[float] = (0, 0, 1, 1),
    recordings: bool = False,
    reference: Reference | None = None,
    goal: Goal | None = None,
    seed: int = 0,
    device: str = "auto",
    report: Report = lambda stage, share: None,
) -> tuple[str, Manifest]:
    """Return the model's id and manifest. Nothing is written until all else has worked.

    A `reference` chooses the paper's recipe. With `recordings`, each subfolder of a class is one.
    """
    check_destination(output)
    check_outside(output, photos)
    processor, _ = choose_device(device)
    dataset = scan_dataset(photos, report)
    groups = recording_numbers(photos, dataset, by_subfolder=recordings)
    unknowns = scan_unknown(with_own_unknowns(photos, unknown), dataset, report)
    paths = dataset.paths + unknowns.paths
    region = region_of(roi, paths)
    paper, goal = reference is not None, goal or Goal()
    backbone = pretrained_backbone(backbone_name, weights, final_only=paper)
    backbone.preprocessing = backbone.preprocessing.model_copy(update={"region": region})
    frame_probes = FrameProbes.record(backbone)
    extracted = extract_features(
        paths, backbone, frame_probes, processor, seed, report, plain=paper
    )
    features, unknown_features = extracted.tensor_split([len(dataset.paths)])
    examples = Examples(
        features,
        torch.tensor(dataset.labels),
        len(dataset.classes),
        groups=None if groups is None else torch.tensor(groups),
        unknown_features=unknown_features,
        widths=backbone.widths(),
    )
    fitting = partial(report, "Fitting the confidence")
    scorer: Scorer
    if reference:
        scorer, bank = fit_paper(examples, reference, goal, seed, processor, fitting)
    else:
        scorer, bank = fit_default(examples, goal, seed, fitting)
    assert scorer.evidence is not None
    manifest = Manifest(
        classes=dataset.classes,
        photos_per_class=dataset.photos_per_class,
        backbone=backbone.spec,
        preprocessing=backbone.preprocessing,
        feature_widths=examples.parts,
        recipe="paper" if paper else "default",
        reference=reference,
        seed=seed,
        threshold=scorer.threshold,
        evidence=scorer.evidence,
        libraries={name: str(import_module(name).__version__) for name in _LIBRARIES},
    )
    probes = Probes.around(frame_probes, scorer, features[:, 0], examples.labels)
    digests = torch.tensor([list(each) for each in dataset.digests + unknowns.digests]).byte()
    parts = {
        "backbone": _serialised(backbone.network.state_dict()),
        "scorer": _serialised(scorer.state_dict()),
        "photos": _serialised({"digests": digests}),
        "probes": _serialised(vars(probes)),
        "bank": _serialised(vars(bank)),
    }
    return write_model(output, manifest, parts), manifest


def _serialised(tensors: dict[str, Tensor]) -> bytes:
    # safetensors refuses tensors that are strided or share memory.
    return safetensors.torch.save({name: t.contiguous().clone() for name, t in tensors.items()})
