import time

import pytest
from in_process import TRAIN, ConstantEnv


@pytest.mark.parametrize(("method", "key"), [("reset", "start_timeout"), ("step", "step_timeout")])
def test_export_times_out_when_environment_hangs(run_command, monkeypatch, method, key):
    onnx = pytest.importorskip("onnx")
    pytest.importorskip("onnxruntime")
    run_command(TRAIN)
    monkeypatch.setattr(ConstantEnv, method, lambda *_, **__: time.sleep(30))
    # The conversion takes seconds, and does not use the environment.
    monkeypatch.setattr("ga3c.export.onnx_model.export_model", lambda *_: onnx.ModelProto())
    output = run_command(f"export --out agent.onnx runtime.{key}=0.1").stdout
    assert f"runtime.{key}=0.1 s" in output
