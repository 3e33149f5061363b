import json
import textwrap

import pytest

from slackwater.declaration.colocation import Colocation, Strategy, read_colocation
from slackwater.declaration.yaml.documents import DeclarationError, read_documents

HEAD = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: slo-controller-config}\ndata:\n"


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read_text(text):
        (tmp_path / "c.yaml").write_bytes(text.encode())
        return read_colocation(read_documents(tmp_path / "c.yaml")[0])

    return read_text


def block(text, style="|"):
    return f"{HEAD}  colocation-config: {style}\n{textwrap.indent(text, '    ')}\n"


@pytest.mark.parametrize("text", [HEAD, f"{HEAD}  colocation-config: ''", f"{HEAD}  cpu-burst-config: x", block("{}")])
def test_missing_settings_mean_koordinators_defaults(read, text):
    assert read(text) == Colocation(strategy=Strategy(enable=False, degrade_minutes=15, diff_threshold=0.1))


def test_koordinators_other_keys_change_nothing(read):
    others = {"updateTimeThresholdSeconds": 1, "metricAggregatePolicy": {"durations": ["5m"]}, "extensions": {"a": 1}}
    assert read(block(json.dumps({"enable": True} | others))) == read(block('{\n\t"enable":true\n}'))


def test_an_entry_inherits_the_clusters_values(read):
    settings = {"enable": True, "midUnallocatedPercent": 5, "nodeConfigs": [{"midCPUThresholdPercent": 50.0}]}
    (entry,) = read(block(json.dumps(settings))).node_configs
    assert entry.strategy == Strategy(enable=True, unallocated_percent=5, cpu_cap_percent=50)


def test_what_kubectl_prints_is_accepted(read):
    printed = textwrap.dedent(r"""
        apiVersion: v1
        data:
          colocation-config: "{\n  \"enable\": true, \n  \"degradeTimeMinutes\":
            5\n}\n"
        kind: ConfigMap
        metadata:
          creationTimestamp: "2026-01-01T00:00:00Z"
          managedFields: [{manager: helm}]
          name: slo-controller-config
          namespace: koordinator-system
          resourceVersion: "12"
    """)
    assert read(printed).strategy == Strategy(enable=True, degrade_minutes=5)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('"midCPUThresholdPercent": 101', "must be a whole percentage from 0 to 100, not 101"),
        ('"midUnallocatedPercent": -1', "must be a whole percentage"),
        ('"midStaticCPUReservedPercent": "20%"', "must be a whole percentage"),
        ('"degradeTimeMinutes": 0', "at least 1"),
        ('"midCpuThresholdPercent": 5', "did you mean 'midCPUThresholdPercent'"),
        ('"nodeConfigs": [{"enabled": true}]', r"nodeConfigs\[0\].enabled: unknown key"),
        ('"nodeConfigs": [{"nodeSelector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}]', "'values'"),
        ('"enable": false', "duplicate key 'enable'; it is already on line 7"),
        ('"degradeTimeMinutes": five', "not valid JSON"),
        ('"resourceDiffThreshold": NaN', "not valid JSON"),
    ],
)
@pytest.mark.parametrize("style", ["|", "|- # a comment", ">"])
def test_a_fault_in_the_json_is_reported_on_its_own_line_of_the_file(read, style, line, message):
    with pytest.raises(DeclarationError, match=rf"^c\.yaml:9: .*{message}"):
        read(block(f'{{\n"enable": true,\n\n{line}\n}}', style))


@pytest.mark.parametrize(
    "text",
    [
        f"""{HEAD}  colocation-config: '{{"midReclaimMode": "it''s",\n    "enable": 1}}'\n""",
        f"""{HEAD}  colocation-config: "{{\\n\\"midReclaimMode\\": \\"\\",\\n\\\n    \\ \\"enable\\": 1}}"\n""",
        block('{"enable": 1}').replace("\n", "\r\n"),
        "\ufeff" + block('{"enable": 1}'),
        block('{"enable": true'),
    ],
)
def test_lines_are_right_in_quoted_strings_and_windows_files_and_at_the_end(read, text):
    with pytest.raises(DeclarationError, match=r"^c\.yaml:6: "):
        read(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{HEAD}  colocation-confg: '{{}}'", "c.yaml:5: .*did you mean 'colocation-config'"),
        (f"{HEAD}  colocation-config: {{enable: true}}", "c.yaml:5: .*must be JSON text"),
        (HEAD.replace("slo-controller", "my"), "c.yaml:3: .*'slo-controller-config'"),
        (block("[]"), "c.yaml:6: must be a mapping"),
        (block("[" * 150 + "]" * 150), "c.yaml:6: .*nest"),
        (block("[" * 100_000), "c.yaml:5: .*nest"),
    ],
    ids=range(6),
)
def test_anything_but_koordinators_config_map_is_refused(read, text, message):
    with pytest.raises(DeclarationError, match=message):
        read(text)
