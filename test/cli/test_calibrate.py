import json

from programs import gpify

from gpify_ros.model.folder import read_model


def test_calibrating_changes_only_the_threshold_and_its_evidence(ground_folder, site, tmp_path):
    arguments = (site / "known", "--unknown", site / "unknown", "-o", tmp_path, "--json")
    written = json.loads(gpify("calibrate", ground_folder, *arguments).stdout)
    before, after = read_model(ground_folder), read_model(tmp_path)
    assert after.parts == before.parts
    assert written["model_id"] == after.model_id != before.model_id
    evidence = after.manifest.evidence
    assert (evidence.guarantee, evidence.unknown_photos, evidence.risk) == (0.9, 96, 0)
    assert evidence.known_accepted > 0.9


def test_without_unknowns_it_says_what_it_covers(ground_folder, site, tmp_path):
    done = gpify("calibrate", ground_folder, site / "known", "-o", tmp_path)
    assert "known classes only" in done.stdout


def test_a_folder_that_is_not_a_class_is_named(ground_folder, site, tmp_path):
    done = gpify("calibrate", ground_folder, site / "unknown", "-o", tmp_path)
    assert done.returncode == 2
    assert "cat is not one of the model's classes" in done.stderr


def test_training_photos_and_the_models_own_folder_are_refused(
    folder_copy, few_photos, site, tmp_path
):
    assert (
        "was trained on" in gpify("calibrate", folder_copy, few_photos, "-o", tmp_path / "m").stderr
    )
    assert (
        "lose the threshold"
        in gpify("calibrate", folder_copy, site / "known", "-o", folder_copy).stderr
    )
