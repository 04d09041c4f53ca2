from gpify_ros.cli.options import Json, ModelFolder
from gpify_ros.cli.output import as_json_line, expectations


def info(model_folder: ModelFolder, as_json: Json = False) -> None:
    """Check a model's files, and say what it is."""
    from gpify_ros.model.store import read_model

    stored = read_model(model_folder)
    manifest = stored.manifest
    if as_json:
        print(as_json_line(stored.model_id, manifest))
        return
    classes = zip(manifest.classes, manifest.photos_per_class, strict=True)
    print(f"Model: {stored.model_id}")
    print("Classes (photos):", ", ".join(f"{name} ({count})" for name, count in classes if count))
    print(f"Backbone: {manifest.backbone.name} at {manifest.preprocessing.size} px")
    if schedule := manifest.schedule:
        how = "Trained from scratch" if schedule.from_scratch else "Fine-tuned"
        print(f"{how}: {schedule.epochs} epochs, learning rate {schedule.learning_rate:g}")
    elif manifest.own_head:
        print(f"Head and preprocessing: the classifier's own, from {manifest.backbone.library}")
    region = vars(manifest.preprocessing.region).items()
    print("Region, in shares of the frame:", ", ".join(f"{k} {v:.4g}" for k, v in region))
    reference = f" with the {manifest.reference.value} reference" if manifest.reference else ""
    print(f"Recipe: {manifest.recipe}{reference}, seed {manifest.seed}")
    print("Trained with:", ", ".join(" ".join(pair) for pair in manifest.libraries.items()))
    print(*expectations(manifest), sep="\n")
