"""Reads and writes replica counts as CSV, in the forms that spreadsheets and Grafana save."""

import csv
import io
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from functools import cache
from pathlib import Path

from slackwater.declaration.yaml.documents import read_text
from slackwater.errors import SlackwaterError
from slackwater.history.prometheus_scrapes import workload_key
from slackwater.kube.history import History, Series
from slackwater.text import listed

COLUMNS = ("time", "cluster", "workload", "replicas")
MOST_REPLICAS = 150_000
MOST_DAYS = 366

_MOST_BYTES = 256 * 2**20
_ALIASES = {"timestamp": "time", "value": "replicas"}
_GAPS = ("", "null", "undefined", "NaN")
_LINES_BEFORE_THE_HEADER = 20
_WORKLOAD = re.compile(r"[a-z0-9][-a-z0-9]*/[a-z0-9][-a-z0-9.]*")
_LABEL = re.compile(r'(\w+)="([^"]*)"')
# A spreadsheet may add zero decimals. Three of them could as well be thousands.
_COUNT = re.compile(r"(\d+)(?:[.,](?!000$)0+)?", re.ASCII)
_UNIX_TIME = re.compile(r"(\d{1,10})(?:[.,]\d+)?|(\d{10})\d{3}", re.ASCII)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)

_Sample = tuple[str, str, str, str]
"""The text of each of `COLUMNS`."""


@dataclass(frozen=True)
class HistoryFile:
    clusters: dict[str, History]
    warnings: Sequence[str] = ()


def read_csv(
    path: Path, clusters: Sequence[str], *, zone: tzinfo | None = None, may_lack_them: bool = False
) -> HistoryFile:
    """Read the rows of these clusters. `zone` is that of the times that name none."""
    lines = io.StringIO(read_text(path, str(path), most_bytes=_MOST_BYTES), newline=None).readlines()
    skipped, delimiter, header = _find_header(lines, path)
    rows, times = csv.reader(lines[skipped:], delimiter=delimiter, skipinitialspace=True), _Times(zone)
    found: dict[str, dict[str, list[tuple[int, int]]]] = defaultdict(lambda: defaultdict(list))
    try:
        samples_of = _sampler(header, clusters)
        for row in rows:
            cells = [cell.strip() for cell in row]
            for time, cluster, workload, replicas in samples_of(cells) if any(cells) and cells != header else ():
                samples = found[cluster][_workload(workload)]
                if replicas not in _GAPS:
                    samples.append((times.parse(time), _count(replicas)))
    except (ValueError, csv.Error) as error:
        raise SlackwaterError(f"{path}:{skipped + rows.line_num}: {error}") from error
    histories = {name: history for name in clusters if (history := _history(found.get(name, {})))}
    if not (histories or may_lack_them):
        others = f"; its rows are of {listed([repr(name) for name in sorted(found)])}" if found else ""
        raise SlackwaterError(f"{path}:{skipped}: it has no count for the cluster {' or '.join(clusters)}{others}")
    warnings = [f"{path}: the stack has no cluster {name!r}" for name in sorted(found.keys() - set(clusters))]
    if times.was_guessed:
        warnings.append(f"{path}: times without a zone are taken as UTC; give --time-zone if they are not")
    return HistoryFile(histories, warnings)


def write_csv(path: Path, histories: Mapping[str, History]) -> None:
    """Write the changes, and a last row that keeps the time up to which each history is known."""
    with path.open("w", encoding="utf-8", newline="") as file:
        rows = csv.writer(file, lineterminator="\n")
        rows.writerow(COLUMNS)
        for cluster, history in histories.items():
            for workload, series in history.series.items():
                samples = list(zip(series.times.tolist(), series.counts.tolist(), strict=True))
                samples += [(history.end, count) for time, count in samples[-1:] if time < history.end]
                rows.writerows((time, cluster, workload, count) for time, count in samples)


def _find_header(lines: Sequence[str], path: Path) -> tuple[int, str, list[str]]:
    """Return the header's line number, its delimiter and its cells. A title or a `sep=` line may come first."""
    for number, line in enumerate(lines[:_LINES_BEFORE_THE_HEADER], 1):
        for delimiter in ",;\t|":
            rows = csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True)
            cells = [cell.strip() for cell in next(rows, ())]
            if len(cells) > 1 and "time" in map(_column, cells):
                return number, delimiter, cells
    raise SlackwaterError(f"{path}:1: it has no header; the columns must be {', '.join(COLUMNS)}")


def _column(cell: str) -> str:
    return _ALIASES.get(cell.lower(), cell.lower())


def _sampler(header: Sequence[str], clusters: Sequence[str]) -> Callable[[list[str]], Iterator[_Sample]]:
    """A row is one sample, or, as Grafana saves a panel, has a column for each workload."""
    names = list(map(_column, header))
    if repeated := [name for name in COLUMNS if names.count(name) > 1]:
        raise ValueError(f"the header has the column {repeated[0]} twice")
    at = {name: names.index(name) for name in COLUMNS if name in names}
    wide = {} if "workload" in at else _series_columns(header, clusters)
    needs_cluster = len(clusters) > 1 and not (wide and all(cluster for _, cluster, _ in wide))
    needed = ["time", *(["cluster"] if needs_cluster else []), *([] if wide else ["workload", "replicas"])]
    if missing := [name for name in needed if name not in at]:
        raise ValueError(f"the header has no column {missing[0]}; the columns must be {', '.join(COLUMNS)}")
    least = max(at.values()) + 1

    def samples(cells: list[str]) -> Iterator[_Sample]:
        if len(cells) < least or any(cells[len(header) :]):
            raise ValueError(f"the row has {len(cells)} cells, and the header has {len(header)}")
        time, cluster = cells[at["time"]], cells[at["cluster"]] if "cluster" in at else clusters[0]
        if cluster not in clusters and (not cluster or _tidied(cluster) in clusters):
            raise ValueError(f"the stack has no cluster {cluster!r}; it has {listed(clusters)}")
        if wide:
            yield from ((time, own or cluster, name, cells[index]) for index, own, name in wide if index < len(cells))
        else:
            yield time, cluster, cells[at["workload"]], cells[at["replicas"]]

    return samples


def _series_columns(header: Sequence[str], clusters: Sequence[str]) -> list[tuple[int, str, str]]:
    """Each series' position, its cluster if it names one, and its workload. Grafana's default name is the labels."""
    found = []
    for index, cell in enumerate(header):
        labels = dict(_LABEL.findall(cell))
        if kind := next((kind for kind in ("deployment", "statefulset", "replicaset") if kind in labels), None):
            found.append((index, labels.get("cluster", ""), workload_key(labels, kind)))
        elif "/" in cell:
            found.append((index, "", cell))
    # Prometheus need not call a lone cluster what the stack does.
    is_lone = len(clusters) == len({cluster for _, cluster, _ in found}) == 1
    return [(index, "" if is_lone else cluster, workload) for index, cluster, workload in found]


def _tidied(name: str) -> str:
    return re.sub(r"\W+$", "", unicodedata.normalize("NFKC", name).lower())


@cache
def _workload(text: str) -> str:
    if not _WORKLOAD.fullmatch(text):
        raise ValueError(f"a workload is namespace/name, in lower case, not {text!r}")
    return text


@cache
def _count(text: str) -> int:
    if not (match := _COUNT.fullmatch(text)) or len(match[1]) > 9 or int(match[1]) > MOST_REPLICAS:
        raise ValueError(f"replicas must be a whole number from 0 to {MOST_REPLICAS}, in digits alone, not {text!r}")
    return int(match[1])


class _Times:
    def __init__(self, zone: tzinfo | None) -> None:
        self.was_guessed = False
        self._zone, self._seen = zone, dict[str, int]()
        self._first, self._last = 2**62, 0

    def parse(self, text: str) -> int:
        if text not in self._seen:
            self._seen[text] = seconds = self._seconds(text)
            self._first, self._last = min(self._first, seconds), max(self._last, seconds)
            if self._last - self._first > MOST_DAYS * 86400:
                raise ValueError(f"the time {text} makes the history longer than {MOST_DAYS} days")
        return self._seen[text]

    def _seconds(self, text: str) -> int:
        if unix := _UNIX_TIME.fullmatch(text):
            if int(unix[1] or unix[2]) < 10**8:
                raise ValueError(f"the time {text} is not Unix seconds; a spreadsheet's day number must be a date")
            return int(unix[1] or unix[2])
        try:
            moment = datetime.fromisoformat(text.upper().removesuffix(" UTC") if _ISO_DATE.match(text) else "")
        except ValueError:
            raise ValueError(f"a time is Unix seconds, or such as 2030-01-15T03:00:00Z, not {text!r}") from None
        if not moment.tzinfo:
            is_utc = text.upper().endswith(" UTC")
            self.was_guessed |= not (is_utc or self._zone)
            moment = moment.replace(tzinfo=UTC if is_utc else self._zone or UTC)
        return int(moment.timestamp())


def _history(samples: Mapping[str, Sequence[tuple[int, int]]]) -> History | None:
    if not (known := {workload: each for workload, each in sorted(samples.items()) if each}):
        return None
    start, end = min(min(each)[0] for each in known.values()), max(max(each)[0] for each in known.values())
    return History({workload: Series.of(each) for workload, each in known.items()}, start, end)
