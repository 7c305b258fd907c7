import shutil

import pytest
import torch
from cli import FINISHED_STEPS, is_strictly_increasing, load_checkpoint

NAME = "faulty-1"


def test_resume_restores_weights_optimiser_schedules_and_logs(finished):
    before, lines = finished.load_newest_checkpoint(NAME), finished.read_metrics(NAME)
    best = load_checkpoint(finished / f"checkpoints/{NAME}/best.pt")["score"]
    steps = 2 * FINISHED_STEPS
    finished.run(f"resume steps={steps} checkpoint.keep=1000")

    # A resumed run first saves what it has restored.
    restored = load_checkpoint(finished / f"checkpoints/{NAME}/step_{lines[-1]['step']:010}.pt")
    assert restored["launches"] == 2
    for part in ("network", "learner"):
        torch.testing.assert_close(restored[part], before[part], rtol=0, atol=0)
    assert restored["progress"]["recent"] == before["progress"]["recent"]

    after = finished.load_newest_checkpoint(NAME)["learner"]
    adam_states = (state for state in after["optimisers"][0].values() if "step" in state)
    assert {int(state["step"]) for state in adam_states} == {after["updates"]}
    assert load_checkpoint(finished / f"checkpoints/{NAME}/best.pt")["score"] >= best
    finished.assert_consistent_logs(NAME)
    metrics = finished.read_metrics(NAME)
    assert metrics[: len(lines)] == lines
    assert all(
        is_strictly_increasing([line[key] for line in metrics]) for key in ("seconds", "updates")
    )
    for line in metrics[len(lines) :]:
        remaining_fraction = max(0, 1 - line["step"] / steps)
        assert (line["lr"], line["beta"]) == pytest.approx(
            (4e-3 * remaining_fraction, 0.02 * remaining_fraction)
        )

    seeds = finished.read_seeds()
    assert len(set(seeds)) == len(seeds) > 4, "each environment has a distinct seed"


def test_resume_reports_finished_run_and_changes_nothing(finished):
    before = finished.read_all_files()
    assert "already finished (steps=4000). Raise steps=" in finished.run(f"resume {NAME}").stdout
    assert finished.read_all_files() == before


def test_resume_from_older_checkpoint_rewinds_logs_and_preserves_later_checkpoints(finished):
    oldest, *later = finished.list_checkpoints(NAME)
    later_contents = {path.name: path.read_bytes() for path in later}
    last_line = (finished / f"logs/{NAME}/metrics.jsonl").read_text().splitlines()[-1]

    changes = "steps=4500 learn.lr=1e-5 learn.lr_end=null"
    assert "superseded-1" in finished.run(f"resume {oldest} --trust {changes}").stderr
    superseded = finished / f"checkpoints/{NAME}/superseded-1"
    assert {path.name: path.read_bytes() for path in superseded.iterdir()} == later_contents
    assert last_line in (finished / f"logs/{NAME}/superseded-metrics.jsonl").read_text()
    finished.assert_consistent_logs(NAME)
    assert finished.read_metrics(NAME)[-1]["lr"] == 1e-5
    assert finished.load_newest_checkpoint(NAME)["config"]["learn"]["lr"] == 1e-5


@pytest.mark.slow
def test_resume_from_superseded_checkpoint_preserves_same_step_file(finished):
    same_step_file = finished.list_checkpoints(NAME)[-1]
    (same_step_file.parent / "superseded-1").mkdir()
    superseded = shutil.copy(same_step_file, same_step_file.parent / "superseded-1")
    data = same_step_file.read_bytes()
    finished.run(f"resume {superseded} --trust steps=4200")
    assert (same_step_file.parent / "superseded-2" / same_step_file.name).read_bytes() == data


@pytest.mark.slow
def test_resume_with_new_name_forks_run(finished):
    before = finished.read_all_files()
    finished.run(f"resume {NAME} name=fork steps=4500")
    assert finished.read_metrics("fork")[0]["step"] > FINISHED_STEPS
    assert "exists" in finished.assert_usage_error(f"resume {NAME} name=fork steps=5000")
    assert all(path.read_bytes() == data for path, data in before.items() if NAME in str(path))


@pytest.mark.slow
def test_resume_continues_run_with_renamed_directories(finished):
    for root in ("checkpoints", "logs"):
        (finished / root / NAME).rename(finished / root / "moved")
    finished.run("resume name=moved steps=4500")
    finished.assert_consistent_logs("moved")
    assert not (finished / "logs" / NAME).exists()


@pytest.mark.slow
def test_resume_reads_counters_from_checkpoint_contents_not_file_name(finished):
    before = finished.load_newest_checkpoint(NAME)
    shutil.copy(finished.list_checkpoints(NAME)[-1], finished / "step_0000000007.pt")
    shutil.rmtree(finished / "checkpoints")
    shutil.rmtree(finished / "logs")
    command = finished.run("resume step_0000000007.pt --trust steps=4500")
    assert f"from step {before['learner']['steps']:,}" in command.stdout
    episodes = before["progress"]["episodes"] + len(finished.read_episodes(NAME))
    assert finished.read_metrics(NAME)[-1]["episodes"] == episodes


@pytest.mark.parametrize(
    ("change", "fragments"),
    [
        ("model.core_options.size=16", [", 8) in the checkpoint", ", 16) in the config"]),
        pytest.param("env.kwargs.size=3", ["(2,)", "(3,)"], marks=pytest.mark.slow),
        pytest.param("learn.optimiser=rmsprop", ["muon", "rmsprop"], marks=pytest.mark.slow),
    ],
)
def test_resume_rejects_incompatible_change_and_reports_both_values(finished, change, fragments):
    before = finished.read_all_files()
    message = finished.assert_usage_error(f"resume steps=1M {change}")
    assert [fragment for fragment in fragments if fragment not in message] == []
    assert finished.read_all_files() == before
