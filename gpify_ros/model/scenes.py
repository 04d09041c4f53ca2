"""Which photos show one scene, and so are one piece of evidence and not many."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import compress, pairwise
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from torch.nn.functional import normalize

from gpify_ros.confidence.examples import FeatureBank
from gpify_ros.data.dataset import recorded_at
from gpify_ros.model.store import StoredModel

SCENE_GAP_SECONDS = 10.0
# Photos show one scene within these shares of the usual cosine distance inside a class. Files that
# follow each other may be frames of a video, so they may differ more.
REACH, NEIGHBOURS_REACH = 0.3, 0.7
# Of unrelated photos, half are closer to the next file than the median pair is. In video, most are.
VIDEO_SHARE, _FEWEST_FRAMES = 0.8, 10
_ROUNDING = 1e-6
_NUMBER = re.compile(r"\d+")
_FRAME_OF_RUN = re.compile(r"(?P<run>.*\d.*\D|\d+\D)(?P<frame>\d{1,9})")
_Pairs = Iterator[tuple[int, int]]


def stored_bank(stored: StoredModel) -> FeatureBank:
    return FeatureBank(**safetensors.torch.load(stored.parts["bank"]))


def usual_distance(bank: FeatureBank) -> float:
    features = normalize(bank.features)
    classes = (features[bank.labels == label] for label in bank.labels.unique())
    within = [1 - own @ own.T for own in classes]
    return float(torch.cat([each[each > _ROUNDING] for each in within] + [torch.zeros(1)]).median())


def like_training_photos(features: Tensor, bank: FeatureBank) -> np.ndarray:
    """Marks the final features that show the same scene as a training photo."""
    trained = normalize(bank.features).T
    nearest = torch.cat([(some @ trained).amax(1) for some in normalize(features).split(1024)])
    return np.asarray(1 - nearest <= REACH * usual_distance(bank))


def scene_numbers(
    paths: Sequence[Path],
    roots: Sequence[Path],
    labels: np.ndarray,
    features: Tensor,
    bank: FeatureBank,
) -> np.ndarray:
    """Photos of one class share a number if their folder, their names or their pixels link them."""
    units, usual = normalize(features), usual_distance(bank)
    pairs = [
        *_same_folder(paths, roots),
        *_close_in_time(paths, labels),
        *_numbered_frames(paths),
        *_alike(units, labels, REACH * usual),
        *_alike_neighbours(units, paths, NEIGHBOURS_REACH * usual),
    ]
    first, second = np.reshape(pairs, (-1, 2)).astype(int).T
    links = coo_array((np.ones(len(pairs)), (first, second)), shape=(len(paths), len(paths)))
    return np.asarray(connected_components(links, directed=False)[1])


def one_of_each(scenes: np.ndarray, seed: int) -> np.ndarray:
    """The index of one photo from each scene, chosen without looking at it."""
    order = np.random.default_rng(seed).permutation(len(scenes))
    return np.sort(order[np.unique(scenes[order], return_index=True)[1]])


def _same_folder(paths: Sequence[Path], roots: Sequence[Path]) -> _Pairs:
    """Under a root, the first level is a class or a kind of thing, and any deeper a recording."""
    first: dict[Path, int] = {}
    for index, path in enumerate(paths):
        depths = [len(path.parts) - len(root.parts) for root in roots if path.is_relative_to(root)]
        if min(depths) > 2:
            yield first.setdefault(path.parent, index), index


def _numbered_frames(paths: Sequence[Path]) -> _Pairs:
    """Such as `run3_0041.jpg` and `run3_0042.jpg`. A camera's own `IMG_0041.jpg` names no run."""
    runs = defaultdict(list)
    for index, path in enumerate(paths):
        if named := _FRAME_OF_RUN.fullmatch(path.stem):
            runs[path.parent, named["run"]].append((int(named["frame"]), index))
    for frames in runs.values():
        for (before, first), (after, second) in pairwise(sorted(frames)):
            if after - before == 1:
                yield first, second


def _close_in_time(paths: Sequence[Path], labels: np.ndarray) -> _Pairs:
    """A scene in a bag goes on until the label changes, or no photo is taken for a while."""
    bags = defaultdict(list)
    for index, path in enumerate(paths):
        if place := recorded_at(path):
            bags[place[0]].append((place[1], index))
    for photos in bags.values():
        for (before, first), (after, second) in pairwise(sorted(photos)):
            if labels[first] == labels[second] and after - before < SCENE_GAP_SECONDS:
                yield first, second


def _alike(features: Tensor, labels: np.ndarray, reach: float) -> _Pairs:
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label).tolist()
        own = features[members]
        for rank in range(1, len(members)):
            near = 1 - own[:rank] @ own[rank] <= reach + _ROUNDING
            # A few links a photo keep a still camera's pairs from filling the memory.
            yield from ((members[each], members[rank]) for each in near.nonzero()[-8:, 0].tolist())


def _alike_neighbours(features: Tensor, paths: Sequence[Path], least_reach: float) -> _Pairs:
    """Files that follow each other by name in one folder."""
    folders = defaultdict(list)
    for index, path in enumerate(paths):
        folders[path.parent].append(index)
    for members in folders.values():
        members.sort(key=lambda index: _NUMBER.sub(lambda n: n[0].zfill(20), paths[index].name))
        own = features[members]
        steps = 1 - (own[1:] * own[:-1]).sum(1)
        linked = steps <= max(least_reach, _reach_in_video(own, steps))
        yield from compress(pairwise(members), linked.tolist())


def _reach_in_video(features: Tensor, steps: Tensor) -> float:
    """The median distance of a folder's photos if their order shows a video, and else 0."""
    if len(features) < _FEWEST_FRAMES:
        return 0.0
    sample = features[:: 1 + len(features) // 1000]
    median = float((1 - sample @ sample.T)[~torch.eye(len(sample), dtype=torch.bool)].median())
    return median if (steps < median).float().mean() >= VIDEO_SHARE else 0.0
