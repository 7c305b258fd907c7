"""Parsing, numbering, refusals and pruning, without starting a process."""

import json
import sys
import time
from pathlib import Path

import pytest

from ga3c.analysis.sweep_record import SweepRecord, write_record
from ga3c.errors import UsageError
from ga3c.sweeps.grid import Grid
from ga3c.sweeps.plan import Objective
from ga3c.sweeps.space import Space
from ga3c.sweeps.syntax import split_values
from ga3c.sweeps.worker import select_gpu


@pytest.fixture(autouse=True)
def empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make_space(line):
    return Space.from_overrides(None, f"env.id=A-v0 name=x steps=100 {line}".split())


def make_search(metric="return_mean", minimise=False, line="learn.lr=loguniform(1e-4,1e-2)"):
    search = pytest.importorskip("ga3c.sweeps.search")
    return search.Search(make_space(line), 20, Objective(metric, minimise))


def write_run(plan, number, returns):
    """`returns` maps steps to mean returns."""
    directory = plan.get_paths(number).logs
    directory.mkdir(parents=True, exist_ok=True)
    lines = (json.dumps({"step": x, "return_mean": y}) + "\n" for x, y in returns.items())
    (directory / "metrics.jsonl").write_text("".join(lines))
    (directory / "config.yaml").write_text("steps: 100")
    write_record(directory, SweepRecord(plan.get_definition(number), {}, []))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1, 2,3", ["1", "2", "3"]),
        ("[1,2],[[3,4]],{a: 1, b: 2}", ["[1,2]", "[[3,4]]", "{a: 1, b: 2}"]),
        ("""'a,b',"c\\",d",[']', 1]""", ["'a,b'", '"c\\",d"', "[']', 1]"]),
        ("it's,Bob's", ["it's", "Bob's"]),
        ("uniform(0,1)", ["uniform(0,1)"]),
    ],
)
def test_split_values_keeps_commas_in_brackets_and_quotes(text, expected):
    assert split_values(text) == expected


def test_grid_varies_last_key_fastest_and_keeps_numbers_when_extended():
    def list_points(grid):
        return [(x.learn.epochs, x.seed) for x in map(grid.begin_run, grid.numbers)]

    grid = Grid(make_space("learn.epochs=1,2 seed=7,8"))
    assert list_points(grid) == [(1, 7), (1, 8), (2, 7), (2, 8)]
    for number in (1, 2, 3):
        write_run(grid, number, {1: 1})
    extended = Grid(make_space("learn.epochs=1,2 seed=7,8,9 runtime.step_timeout=5"))
    assert list_points(extended) == [(1, 7), (1, 8), (2, 7), (1, 9), (2, 8), (2, 9)]
    with pytest.raises(UsageError, match=r"'x-1':\n  steps: 100 -> 200"):
        Grid(make_space("learn.epochs=1,2 seed=7,8 steps=200"))
    Path("logs/x-2/.sweep.json").unlink()
    with pytest.raises(UsageError, match="'x-2' exists, and is not part of a sweep"):
        Grid(make_space("learn.epochs=1,2 seed=7,8"))


def test_grid_distinguishes_unset_key_from_its_schema_default():
    write_run(Grid(make_space("seed=1,2")), 1, {1: 1})
    with pytest.raises(UsageError, match=r"learn.lr: unset -> 0.001"):
        Grid(make_space("seed=1,2 learn.lr=1e-3,3e-3"))


def test_space_reports_only_given_keys_of_swept_section():
    space = Space.from_python("cartpole", [("learn", [{"lr": 1}, {"epochs": 2}]), ("name", "x")])
    settings = space.get_swept_settings(Grid(space).begin_run(1))
    assert settings == {"learn.lr": 1}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("learn.gamma=0.9,1.5", "learn.gamma"),
        ("learn.lrr=1,2", "Did you mean 'learn.lr'"),
        ("seed=1,2,", "empty value"),
        ("learn.lr=1e-3,0.001", "Two runs would both have learn.lr=0.001"),
        ("name=a,b", "name cannot be swept"),
        ("'log={root: a},{root: b}'", "log.root cannot be swept"),
        ("name=null seed=1,2", "needs name=NAME"),
        ("env.kwargs.password=abcd,efgh", "credential"),
        ("'env.kwargs.header={name: token, value: abcd},{}' --trials 2", "credential"),
        ("'env.kwargs.url=https://user:abcd@host/${PATH},none' --trials 2", "credential"),
        ("'learn.lr=uniform(0,1)'", "needs --trials"),
        ("--trials 3", "--trials needs a setting"),
        ("'learn.lr=uniform(1,0)' --trials 3", "must be below"),
        ("'learn.lr=loguniform(0,1)' --trials 3", "must be above 0"),
        ("'learn.epochs=randint(1,2.5)' --trials 3", "two integers"),
        ("'learn.epochs=uniform(1,8)' --trials 3", "use randint"),
        ("'learn.gamma=uniform(0.5,2)' --trials 3", "learn.gamma"),
        ("seed=1,2 --trials 3 --metric eval/return_mean", "needs eval.every_steps"),
        ("seed=1,2 --trials 1001", "limit is 1,000"),
    ],
)
def test_sweep_exits_2_and_writes_nothing_for_invalid_arguments(run_command, arguments, message):
    if "--trials" in arguments:
        pytest.importorskip("optuna")
    assert message in run_command(f"sweep cartpole name=x {arguments}", status=2).stderr
    assert not list(Path().iterdir())


def test_search_refuses_to_continue_without_its_journal():
    write_run(make_search(), 1, {100: 1})
    with pytest.raises(UsageError, match=r"x\.log is missing"):
        make_search()


def test_grid_refuses_too_many_runs_without_building_them():
    start = time.process_time()
    with pytest.raises(UsageError, match="limit is 1,000"):
        Grid(make_space(" ".join(f"env.kwargs.k{index}=1,2,3" for index in range(60))))
    assert time.process_time() - start < 1


def test_search_shows_install_command_without_optuna(run_command, monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    message = run_command("sweep cartpole name=x seed=1,2 --trials 2", status=2).stderr
    assert "pip install '.[sweep]'" in message


def test_search_resumes_open_trial_and_repeats_no_sample():
    line = "learn.lr=loguniform(1e-4,1e-2) learn.epochs=randint(1,3) model.core=none,lstm"
    first = make_search(line=line).begin_run(1)
    continued = make_search(line=line)
    assert continued.begin_run(3) is None
    assert continued.begin_run(1) == first
    assert continued.begin_run(2).learn.lr != first.learn.lr


@pytest.mark.parametrize("sign", [1, -1])
def test_search_prunes_only_trials_worse_than_median_after_warm_up(sign):
    search = make_search(minimise=sign < 0)
    for number in range(1, 5):
        search.begin_run(number)
        write_run(search, number, {0: 0, 100: sign * 100})
        assert not search.should_prune(number)
        search.end_run(number, "finished")
    decisions = []
    for number, slope in [(5, 0.5), (6, 2)]:
        search.begin_run(number)
        for step in (25, 35):
            write_run(search, number, {0: 0, step: sign * slope * step})
            decisions.append(search.should_prune(number))
    assert decisions == [False, True, False, False]


def test_search_accepts_corrected_metric_until_a_trial_has_a_value():
    misspelt = make_search("retrun_mean")
    misspelt.begin_run(1)
    write_run(misspelt, 1, {100: 1})
    with pytest.raises(UsageError, match="Did you mean 'return_mean'"):
        misspelt.end_run(1, "finished")
    corrected = make_search()
    corrected.begin_run(1)
    corrected.end_run(1, "finished")
    with pytest.raises(UsageError, match="started with --metric return_mean"):
        make_search("step")
    with pytest.raises(UsageError, match="started by another command"):
        make_search(line="learn.lr=loguniform(1e-5,1e-2)")


def test_select_gpu_takes_visible_gpus_in_turn(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert [select_gpu(index, 2) for index in range(3)] == ["0", "1", "0"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,3")
    assert [select_gpu(index, 2) for index in range(3)] == ["5", "3", "5"]
