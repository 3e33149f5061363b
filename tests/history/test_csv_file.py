from zoneinfo import ZoneInfo

import pytest

from slackwater.errors import SlackwaterError
from slackwater.history.csv_file import read_csv, write_csv

THREE = 1894676400
"""2030-01-15T03:00:00Z"""
HEADER = "time,cluster,workload,replicas\n"
CLEAN = f"{HEADER}2030-01-15T03:00:00Z,east,shop/web,4\n2030-01-15T03:05:00Z,east,shop/web,12\n"


@pytest.fixture
def read(tmp_path):
    def read(text, clusters=("east",), encoding="utf-8", **options):
        (tmp_path / "history.csv").write_bytes(text.encode(encoding))
        return read_csv(tmp_path / "history.csv", clusters, **options)

    return read


def samples(file, cluster="east"):
    series = file.clusters[cluster].series
    return {name: list(zip(each.times - THREE, each.counts, strict=True)) for name, each in series.items()}


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(CLEAN, id="clean"),
        pytest.param("\ufeffsep=;\r\n" + CLEAN.replace(",", ";").replace("\n", "\r\n"), id="for Excel"),
        pytest.param("Last week,,,\n,,,\n" + CLEAN.replace("\n", "\n,,,\n"), id="a title and empty rows"),
        pytest.param(CLEAN.replace(",", "\t").replace("\t4", "\t4,0"), id="tabs and a decimal comma"),
        pytest.param(f'"Value", "Workload", "Time"\n12.00,shop/web,{THREE + 300}000\n4,shop/web,{THREE}', id="Grafana"),
        pytest.param(f"Time,shop/web\n{THREE},4\n{THREE + 60},\n{THREE + 120},NaN\n{THREE + 300},12", id="a panel"),
        pytest.param(f"{CLEAN}{HEADER}2030-01-15 04:05:00+01:00,east,shop/web,11\n", id="two files joined"),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_counts(read, text):
    file = read(text)

    assert samples(file) == {"shop/web": [(0, 4), (300, 12)]}
    assert (file.clusters["east"].start, file.clusters["east"].end, file.warnings) == (THREE, THREE + 300, [])


def test_a_panel_with_grafanas_default_legend_is_read_by_its_labels(read):
    def panel(*clusters):
        name = '"kube_deployment_spec_replicas{{cluster=""{}"", deployment=""web"", job=""a/b"", namespace=""shop""}}"'
        return f"Time,{','.join(map(name.format, clusters))}\n{THREE},4,{'5' * (len(clusters) > 1)}\n"

    assert samples(read(panel("prod-1"))) == {"shop/web": [(0, 4)]}
    assert samples(read(panel("east", "east"))) == {"shop/web": [(0, 5)]}
    assert samples(read(panel("east", "west"))) == {"shop/web": [(0, 4)]}
    assert samples(read(panel("east", "west"), ["east", "west"]), "west") == {"shop/web": [(0, 5)]}


def test_utf_16_is_read(read):
    assert samples(read(CLEAN, encoding="utf-16")) == samples(read(CLEAN))


def test_a_time_without_a_zone_is_utc_with_a_warning_or_of_the_given_zone(read):
    text = f"{HEADER}2030-01-15 04:00:00,east,shop/web,4\n"

    assert samples(guessed := read(text)) == {"shop/web": [(3600, 4)]}
    assert "--time-zone" in guessed.warnings[0]
    assert samples(given := read(text, zone=ZoneInfo("Europe/Berlin"))) == {"shop/web": [(0, 4)]}
    assert given.warnings == []


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("01/02/2030 03:00,east,shop/web,4", "a time is Unix seconds, or such as"),
        ("1.89468E+09,east,shop/web,4", "a time is Unix seconds"),
        ("47498.125,east,shop/web,4", "a spreadsheet's day number"),
        ("2032-01-15T03:00:00Z,east,shop/web,4", "longer than 366 days"),
        (f"{THREE},East,shop/web,4", "the stack has no cluster 'East'"),
        (f"{THREE},\uff45ast,shop/web,4", "the stack has no cluster"),
        (f"{THREE},east,web,4", "a workload is namespace/name"),
        (f"{THREE},east,shop/web,1.000", "whole number"),
        (f"{THREE},east,shop/web,2.5", "whole number"),
        (f"{THREE},east,shop/web,-1", "whole number"),
        (f"{THREE},east,shop/web,150001", "from 0 to 150000"),
        (f"{THREE},east,shop/web,1,200", "the row has 5 cells"),
        (f"{THREE},east,shop/web", "the row has 3 cells"),
    ],
)
def test_a_bad_row_is_an_error_with_its_line(read, row, message):
    with pytest.raises(SlackwaterError, match=rf"history\.csv:4: .*{message}"):
        read(CLEAN + row)


@pytest.mark.parametrize(
    ("text", "clusters", "message"),
    [
        ("", ["east"], "it has no header"),
        ("time,workload,replicas\n", ["east", "west"], "no column cluster"),
        (CLEAN, ["west"], "no count for the cluster west; its rows are of 'east'"),
    ],
)
def test_a_file_with_nothing_to_replay_says_why(read, text, clusters, message):
    with pytest.raises(SlackwaterError, match=rf"history\.csv:1: .*{message}"):
        read(text, clusters)


def test_a_written_history_reads_back_whole(read, tmp_path):
    first = read(f"{CLEAN}{THREE + 900},east,shop/web,12\n{THREE + 60},west,shop/api,0\n", ["east", "west"])

    write_csv(tmp_path / "copy.csv", first.clusters)

    copy = read_csv(tmp_path / "copy.csv", ["east", "west"])
    assert [samples(copy, name) for name in ("east", "west")] == [samples(first, name) for name in ("east", "west")]
    assert copy.clusters["east"].end == THREE + 900
