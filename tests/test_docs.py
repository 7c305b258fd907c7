"""The manual's examples run as printed, with fewer steps.

A block whose first line is `# name.py` or `# name.yaml` is that file. `sh` blocks are the commands.
"""

import json
import os
import re
import runpy
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from cli import is_strictly_increasing, scale_timeout_for_load
from PIL import Image
from ruamel.yaml import YAML
from training import make_navigation_spaces

import ga3c
from ga3c.commands import main
from ga3c.config import from_dict
from ga3c.model.build import build_network
from ga3c.policy import Policy

DOCS = Path(__file__).parents[1] / "docs"
SHORT_RUN = ["steps=256", "learn.rollout=8", "learn.batch=64", "runtime.envs=4", "runtime.agents=0"]

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture(autouse=True)
def empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")


def read_code_blocks(page):
    text = (DOCS / page).read_text(encoding="utf-8")
    return re.findall(r"^```(\w*)\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)


def write_page_files(page):
    for language, code in read_code_blocks(page):
        if match := re.match(r"# (\w+\.(py|yaml))\n", code):
            Path(match[1]).write_text(code, encoding="utf-8")
        else:
            assert language != "python", (
                f"this example has no file name, and would not run:\n{code}"
            )


def read_commands(page):
    blocks = [code for language, code in read_code_blocks(page) if language == "sh"]
    return "".join(blocks).splitlines()


def run_page_examples(page, skipped_line=None):
    write_page_files(page)
    for line in read_commands(page):
        if line != skipped_line:
            run_program(*shlex.split(line))


def shorten_runs(function):
    short_run = YAML(typ="safe").load("\n".join(SHORT_RUN).replace("=", ": "))
    return lambda *args, **kwargs: function(*args, **kwargs | short_run)


def run_program(program, *arguments):
    if program == "python":
        runpy.run_path(*arguments, run_name="__main__")
    else:
        assert program == "ga3c"
        assert main([*arguments, *(SHORT_RUN if arguments[0] == "train" else [])]) == 0, arguments


def read_logged_metrics(name):
    lines = Path(f"logs/{name}/metrics.jsonl").read_text().splitlines()
    return {key: value for line in lines for key, value in json.loads(line).items()}


def test_models_page_examples_train_custom_modules(capsys):
    run_page_examples("models.md")
    assert {"loss/reward", "reward_accuracy"} <= read_logged_metrics("rewarded").keys()
    assert {"loss/activity", "policy_loss_size"} <= read_logged_metrics("towers").keys()
    assert "layout=hwc" in capsys.readouterr().out
    # The released manual's form of the call.
    policy = Policy.load("gru", greedy=True)
    assert policy.predict([0.0] * 4, policy.predict([0.0] * 4), 1.0, {}).action in (0, 1)


def test_models_page_depth_head_has_documented_grid():
    (code,) = [code for _, code in read_code_blocks("models.md") if code.startswith("model:")]
    config = from_dict({"env": {"id": "unused"}, **YAML(typ="safe").load(code)}, "the page")
    head = build_network(config.model, make_navigation_spaces(depth=(60, 80), bins=256)).heads["d2"]
    assert (head.grid, head.bins) == ((4, 16), 8)


def test_environments_page_examples_train():
    run_page_examples("environments.md")
    assert 0 <= read_logged_metrics("corridor")["info/success"] <= 1
    assert read_logged_metrics("stacked")["step"] >= 256


def test_tensor_environments_page_trains_with_device_collector():
    run_page_examples("tensor-environments.md")
    assert "collector: device" in Path("logs/signs/config.yaml").read_text()


def test_python_page_examples_train_and_act(capsys, monkeypatch):
    monkeypatch.setitem(vars(ga3c), "train", shorten_runs(ga3c.train))
    run_page_examples("python.md", skipped_line="python search.py")
    assert re.search(r"score [\d.]+, last value", capsys.readouterr().out)


@pytest.mark.slow
def test_python_page_example_searches_and_compares(capsys, monkeypatch):
    pytest.importorskip("optuna")
    sweep = shorten_runs(ga3c.sweep)
    changes = {"tune": {"trials": 2, "jobs": 1}, "tuned": {}}
    monkeypatch.setitem(vars(ga3c), "sweep", lambda *a, **k: sweep(*a, **k | changes[k["name"]]))
    write_page_files("python.md")
    run_program("python", "search.py")
    output = capsys.readouterr().out
    (settings,) = re.findall(r"best: tune-\d [\d.]+ (.*)", output)
    assert ga3c.load("tuned-2").config.learn.lr == YAML(typ="safe").load(settings)["learn.lr"]
    assert "['tuned-1', 'tuned-2']" in output


@pytest.mark.slow
def test_study_page_commands_survive_sigkill_and_give_table_and_figure(workspace):
    pytest.importorskip("matplotlib")
    write_page_files("study.md")
    sweep, *others = (line.removeprefix("ga3c ") for line in read_commands("study.md"))
    killed = workspace.start(sweep)
    killed.wait_for_output(" finished at step")
    killed.wait_until(lambda: workspace.read_metrics("memory-3"))
    os.killpg(killed.pid, signal.SIGKILL)
    (name, *_) = re.findall(r"^(memory-\d) .* finished at", killed.stdout, re.MULTILINE)
    finished_metrics = workspace.read_metrics(name)

    continued = workspace.start(sweep).assert_exit_status(0, scale_timeout_for_load(240))
    assert "memory-3 resumed" in continued.stdout
    assert workspace.read_metrics(name) == finished_metrics
    for number in range(1, 7):
        steps = [line["step"] for line in workspace.read_metrics(f"memory-{number}")]
        assert is_strictly_increasing(steps)
        assert len(workspace.read_evaluations(f"memory-{number}")) == 2
    table, markdown, _ = (workspace.run(line).stdout for line in others)
    for text in (table, markdown):
        rows = re.findall(r"^\W*(lstm|none)\W+\w+\W+3\W+([\d.]+)", text, re.MULTILINE)
        means = {core: float(mean) for core, mean in rows}
        assert means == pytest.approx({"lstm": 1, "none": 0.5}, abs=0.15), text
    with Image.open("memory.png") as figure:
        assert figure.width > 2 * figure.height  # two panels
    workspace.assert_no_leftover_processes()


def test_subclassing_callback_and_sink_imports_no_torch():
    code = "import sys, ga3c; ga3c.Callback, ga3c.MetricSink; assert 'torch' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code], cwd=DOCS.parent).returncode == 0


def test_export_page_example_runs_onnx_model(capsys):
    run_page_examples("export.md")
    assert re.search(r"^score [\d.]+$", capsys.readouterr().out, re.MULTILINE)


@pytest.mark.slow
def test_getting_started_page_examples_write_videos_and_models():
    run_page_examples("getting-started.md")
    assert all(Path(name).stat().st_size for name in ("first.mp4", "first.onnx", "room.onnx"))
    with Image.open("room.gif") as gif:
        assert gif.n_frames == 1 + 50


@pytest.mark.slow
def test_play_page_example_records_gif():
    run_page_examples("play.md")
    with Image.open("runner.gif") as gif:
        assert gif.n_frames == 100


@pytest.mark.slow
def test_evaluation_page_example_logs_evaluation():
    run_page_examples("evaluation.md")
    assert json.loads(Path("logs/solved/evaluations.jsonl").read_text())["episodes"] == 20


def test_links_resolve_to_existing_files_and_headings():
    for page in [DOCS.parent / "README.md", *DOCS.glob("*.md")]:
        for file, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
                assert anchor in anchors, (page.name, file, anchor)
