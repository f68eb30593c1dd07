import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from gpuop.model.inputs import read_inputs
from gpuop.model.problems import BadInput
from gpuop.model.yaml_text import dump_documents, load_documents
from tests.helpers import EXAMPLES, node, policy

HEAD = "apiVersion: nvidia.com/v1\nkind: ClusterPolicy\nmetadata: {name: p}\nspec:\n"


def read(content):
    return read_inputs([("in.yaml", content if isinstance(content, bytes) else content.encode())], "gpu-operator")


def complaints(content):
    with pytest.raises(BadInput) as caught:
        read(content)
    return list(caught.value.messages)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_encoding_and_line_ends_make_no_difference(encoding):
    text = (EXAMPLES / "mixed-air-gapped.yaml").read_text()
    assert read(text.replace("\n", "\r\n").encode(encoding)) == read(text)


def test_lists_json_empty_documents_and_other_kinds():
    bare = {key: value for key, value in node("b").items() if key not in ("kind", "apiVersion")}
    kyverno = {"apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": {"name": "k"}}
    documents = [
        {"apiVersion": "v1", "kind": "List", "items": [policy(), node("a"), kyverno]},
        {"apiVersion": "v1", "kind": "NodeList", "items": [bare]},
        {"apiVersion": "apps/v1", "kind": "Deployment"},
    ]
    inputs = read("---\n# nothing\n---\n" + "\n---\n".join(json.dumps(each, indent="\t") for each in documents))
    assert (list(inputs.policies), list(inputs.nodes)) == (["cluster-policy"], ["a", "b"])


def test_numbers_and_booleans_are_read_as_written():
    text = """\
  driver: {version: 580.10, env: [{name: A, value: 010}, {name: B, value: true}, {name: C, value: no}]}
  ccManager: {defaultMode: on, enabled: yes}
"""
    spec = read(HEAD + text).policies["p"][1]
    assert (spec.driver.version, spec.driver.variables) == ("580.10", {"A": "010", "B": "true", "C": "no"})
    assert (spec.cc_manager.default_mode, spec.cc_manager.enabled) == ("on", True)


def test_anchors_and_merges():
    spec = read(HEAD + "  gfd: &a {repository: r, version: '1'}\n  dcgm: {<<: *a, version: '2'}\n").policies["p"][1]
    assert (spec.dcgm.repository, spec.dcgm.version) == ("r", "2")


def test_all_mistakes_come_at_once_with_their_lines():
    assert complaints(HEAD + "  driver:\n    verson: x\n  mig:\n    strategy: all\n") == [
        "in.yaml:6: spec.driver.verson: unknown key; did you mean version?",
        "in.yaml:8: spec.mig.strategy: should be 'none', 'single' or 'mixed', not 'all'",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEAD + "  gfd: {}\n  gfd: {}\n", "in.yaml:6: 'gfd' is already set on line 5"),
        (HEAD + "\tgfd: {}\n", "in.yaml:5: a tab cannot indent"),
        (HEAD + "  gfd: {version: 'v0.\n", "in.yaml:5: the file ends too early"),
        (HEAD + "  gfd: *a\n", "in.yaml:5: *a has no anchor"),
        (HEAD + "driver: {}\n", "in.yaml:5: driver: unknown key"),
        (HEAD.replace("ClusterPolicy", "Clusterpolicy"), "did you mean ClusterPolicy?"),
        (HEAD.replace("/v1", "/v2"), "in.yaml:1: apiVersion: should be nvidia.com/v1"),
        ("driver:\n  enabled: false\n", "not a Kubernetes object"),
        (b"a: 1\nb: \xe9\n", "in.yaml:2: not UTF-8"),
        ("[" * 100_000, "in.yaml:1: "),
        ("- " * 200, "nested more than 100 levels"),
        ("a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40)), "aliases expand"),
    ],
    ids=lambda value: value[-30:] if isinstance(value, str) else None,
)
def test_a_broken_file_says_where(content, message):
    assert message in complaints(content)[0]


@given(st.text() | st.sampled_from(["y", "1e3", "0o17", "null", "~", "<<", "a: b\nc: d", "580.10", "on"]))
def test_text_stays_text_in_our_output(text):
    dumped = dump_documents([{"key": text}])
    assert yaml.safe_load(dumped) == {"key": text}
    assert load_documents(dumped.encode(), "out") == [{"key": text}]
