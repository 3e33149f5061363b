"""Writes samples to a Prometheus by remote write. promtool could write the past too, but conda-forge has none."""

import struct
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import urllib3
from numpy.typing import ArrayLike

from slackwater.errors import SlackwaterError

STALE = struct.unpack("<d", struct.pack("<Q", 0x7FF0000000000002))[0]
"""The value that ends a series, as a scrape does that no longer finds it."""
TIMEOUT = 60
# A protobuf Sample as a field of its TimeSeries. From 1971 to 2109, a time in milliseconds is a varint of six bytes.
_SAMPLE = np.dtype([("start", "S3"), ("value", "<f8"), ("tag", "S1"), ("time", "u1", 6)])


class Series(NamedTuple):
    labels: Mapping[str, str]
    """With `__name__`."""
    times: ArrayLike
    """In seconds, ascending."""
    values: ArrayLike


def write(url: str, series: Iterable[Series]) -> None:
    """Send a protobuf WriteRequest, as a snappy block of one uncompressed literal."""
    if message := b"".join(map(_encoded, series)):
        body = _varint(len(message)) + b"\xfc" + struct.pack("<I", len(message) - 1) + message
        call("POST", f"{url}/api/v1/write", body=body)


def call(method: str, url: str, *, fields: Mapping[str, str] | None = None, body: bytes | None = None) -> bytes:
    headers = {"Content-Type": "application/x-protobuf", "Content-Encoding": "snappy"} if body else {}
    try:
        response = urllib3.request(method, url, fields=fields, body=body, headers=headers, timeout=TIMEOUT)
    except urllib3.exceptions.HTTPError as error:
        raise SlackwaterError(f"the sandbox's Prometheus did not answer: {error}") from error
    if response.status >= 300:
        raise SlackwaterError(f"the sandbox's Prometheus refused {url}: {response.data.decode(errors='replace')}")
    return response.data


def _encoded(series: Series) -> bytes:
    labels = sorted((name, value) for name, value in series.labels.items() if value)
    pairs = (_field(1, _field(1, name.encode()) + _field(2, value.encode())) for name, value in labels)
    milliseconds = np.rint(np.atleast_1d(series.times) * 1000).astype(np.int64)
    samples = np.empty(len(milliseconds), _SAMPLE)
    samples["start"], samples["value"], samples["tag"] = b"\x12\x10\x09", series.values, b"\x10"
    samples["time"] = (milliseconds[:, None] >> np.arange(0, 42, 7)) & 0x7F | [*[0x80] * 5, 0]
    return _field(1, b"".join([*pairs, samples.tobytes()]))


def _field(number: int, content: bytes) -> bytes:
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
