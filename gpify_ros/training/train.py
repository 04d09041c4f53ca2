"""Trains a model and writes its folder."""

from collections.abc import Sequence
from functools import partial
from importlib import import_module
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from gpify_ros.confidence.evidence import Goal
from gpify_ros.confidence.examples import Examples
from gpify_ros.confidence.recipe import fit_default
from gpify_ros.errors import InputError
from gpify_ros.model.backbone import pretrained_backbone
from gpify_ros.model.devices import choose_device
from gpify_ros.model.folder import check_destination, write_model
from gpify_ros.model.manifest import DEFAULT_BACKBONE, Manifest
from gpify_ros.model.probes import FrameProbes, Probes
from gpify_ros.progress import Report
from gpify_ros.training.dataset import scan_dataset, scan_unknown
from gpify_ros.training.features import extract_features

_LIBRARIES = ("gpify_ros", "numpy", "sklearn", "timm", "torch")


def train_model(
    photos: Path,
    output: Path,
    *,
    backbone_name: str = DEFAULT_BACKBONE,
    weights: Path | None = None,
    unknown: Sequence[Path] = (),
    goal: Goal | None = None,
    seed: int = 0,
    device: str = "auto",
    report: Report = lambda stage, share: None,
) -> tuple[str, Manifest]:
    """Return the model's id and manifest. Nothing is written until all else has worked."""
    check_destination(output)
    if photos.resolve() in output.resolve().parents:
        raise InputError(f"{output} would become a class of {photos}: choose a folder outside it")
    processor, _ = choose_device(device)
    dataset = scan_dataset(photos, report)
    unknowns = scan_unknown(unknown, dataset, report)
    paths = dataset.paths + unknowns.paths
    backbone = pretrained_backbone(backbone_name, weights)
    frame_probes = FrameProbes.record(backbone)
    extracted = extract_features(paths, backbone, frame_probes, processor, seed, report)
    features, unknown_features = extracted.tensor_split([len(dataset.paths)])
    labels = torch.tensor(dataset.labels)
    examples = Examples(features, labels, len(dataset.classes), unknown_features=unknown_features)
    scorer = fit_default(examples, goal or Goal(), seed, partial(report, "Fitting the confidence"))
    assert scorer.evidence is not None
    manifest = Manifest(
        classes=dataset.classes,
        photos_per_class=dataset.photos_per_class,
        backbone=backbone.spec,
        preprocessing=backbone.preprocessing,
        feature_dim=scorer.dim,
        recipe="default",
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
    }
    return write_model(output, manifest, parts), manifest


def _serialised(tensors: dict[str, Tensor]) -> bytes:
    # safetensors refuses tensors that are strided or share memory.
    return safetensors.torch.save({name: t.contiguous().clone() for name, t in tensors.items()})
