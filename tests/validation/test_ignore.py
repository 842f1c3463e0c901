"""`validate --ignore`."""

import re

import pytest
from helpers.cli import ROOT, nnkit_command
from helpers.models.onnx_nets import onnx_model

import nnkit
from nnkit.validation.ignore import WARNING_CODES

UNTIDY = onnx_model("(float[2] x, float[2] spare) => (float[2] y)", "y = Relu(x)  dead = Neg(x)")


def test_strict_passes_once_every_warning_is_ignored(saved):
    line = ["validate", saved(UNTIDY), "--strict", "--ignore", "unused-input"]
    result = nnkit_command(*line)
    assert result.code == 1 and "spare" not in result.out
    assert "fails --strict (1 warning, 1 warning ignored)" in result.out
    result = nnkit_command(*line, "--ignore", "dead-operator,memory", "--json")
    assert result.code == 0 and result.json["faults"] == []
    assert len(result.json["models"][0]["ignored"]) == 2


def test_an_error_counts_though_a_warning_has_its_code():
    model = onnx_model("(float[2] x) => (float[2] y)", "y = Relu<slope=1>(x)")
    report = nnkit.validate(model, ignore="attribute")
    assert [fault.code for fault in report.errors] == ["attribute"] and not report.ignored


@pytest.mark.parametrize(
    ("code", "mention"),
    [("unused-inputs", 'did you mean "unused-input"'), ("broadcast", "errors always count")],
)
def test_only_a_warning_can_be_ignored(saved, code, mention):
    nnkit_command("validate", saved(UNTIDY), "--ignore", code).fails(2, code, mention)
    with pytest.raises(nnkit.UsageError, match=mention):
        nnkit.validate(UNTIDY, ignore=[code])


def test_every_warning_in_the_manual_can_be_ignored():
    section = (ROOT / "docs/faults.md").read_text().split("## Warnings")[1].split("\n## ")[0]
    listed = set(re.findall(r"^\| `([a-z-]+)`", section, re.M))
    assert listed | {"attribute", "fallback", "order", "unsupported"} == set(WARNING_CODES)
