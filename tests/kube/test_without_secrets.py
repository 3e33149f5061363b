import base64
import json
from urllib.parse import quote, quote_plus

import pytest

from slackwater.kube.manifests import without_secrets

VALUE = 'db://u:p"w\\d@host/?a=1&b=<é 😀>%41\x01\nsecond-line'


def go_json(text):
    escaped = json.dumps(text, ensure_ascii=False)[1:-1]
    return escaped.replace("&", r"\u0026").replace("<", r"\u003c").replace(">", r"\u003e")


def go_quoted(text):
    return json.dumps(text, ensure_ascii=False)[1:-1].replace(r"\u0001", r"\x01")


def encoded(text):
    return base64.b64encode(text.encode()).decode()


QUOTINGS = {
    "plain": str,
    "%q": go_quoted,
    "Go's JSON": go_json,
    "ASCII JSON": lambda text: json.dumps(text)[1:-1],
    "%q of JSON": lambda text: go_quoted(go_json(text)),
    "path": quote,
    "query": quote_plus,
    "base64": encoded,
    "bytes": lambda text: ", ".join(map(hex, text.encode())),
    "one line": lambda text: text.split("\n")[1],
}


@pytest.mark.parametrize("quoting", QUOTINGS)
@pytest.mark.parametrize(
    "holder", [{"env": [{"name": "A", "value": VALUE}]}, {"kind": "Secret", "data": {"a": encoded(VALUE)}}]
)
def test_a_value_is_hidden_however_it_is_quoted(holder, quoting):
    message = r'é \u0026 Invalid value: "{}": no'
    assert without_secrets(message.format(QUOTINGS[quoting](VALUE)), [holder]) == message.format("[secret]")


def test_a_short_value_is_hidden_only_in_quotes():
    holder = {"env": [{"name": "A", "value": "a&b"}]}
    assert without_secrets(r'a&b "a\u0026b" \"a&b\"', [holder]) == r'a&b "[secret]" \"[secret]\"'
