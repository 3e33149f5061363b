import pytest

from slackwater.declaration.yaml.documents import DeclarationError, read_documents


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(content):
        (tmp_path / "a.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_documents(tmp_path / "a.yaml")

    return read


def test_lists_are_opened_and_empty_documents_dropped(read):
    documents = read("---\n# nothing\n---\nkind: A\n---\nkind: List\nitems:\n- kind: B\n- kind: C\n  x: {y: 1}\n")

    assert [(each.kind, each.location()) for each in documents] == [
        ("A", "a.yaml:4"),
        ("B", "a.yaml:8"),
        ("C", "a.yaml:9"),
    ]
    assert str(documents[2].error(["x", "missing"], "is wrong")) == "a.yaml:10: x.missing: is wrong"


@pytest.mark.parametrize(
    ("written", "value"),
    [("0644", 0o644), ("no", False), ("On", True), ("'no'", "no"), ("2030-01-01", "2030-01-01"), ("22:00", "22:00")],
)
def test_scalars_mean_what_they_mean_to_kubectl(read, written, value):
    assert read(f"key: {written}")[0].data == {"key": value}


def test_a_colon_needs_no_quotes_in_a_flow_mapping(read):
    assert read("a: {image: app:1.2, url: http://x/y}")[0].data == {"a": {"image": "app:1.2", "url": "http://x/y"}}


@pytest.mark.parametrize(
    ("content", "value"),
    [
        ("a:\tb", "b"),
        ("a: b \xa0c", "b \xa0c"),
        ("a: |\n \n  b\n", "\nb\n"),
        ("a: b\t\n", "b"),
        ("a: 'b' \t# why", "b"),
        ("a:\t\n  - b\t# why", ["b"]),
        ("a: b \tc\t\n  d", "b \tc d"),
        ("a: |\n  b\t\n  \tc", "b\t\n\tc"),
        ('{\n\t"a": "b"\n}', "b"),
    ],
)
def test_tabs_and_stray_spaces_read_as_in_kubectl(read, content, value):
    assert read(content)[0].data == {"a": value}


def test_tabs_and_unquoted_colons_may_share_a_file(read):
    assert read("a:\t[http://x/y]")[0].data == {"a": ["http://x/y"]}


@pytest.mark.parametrize("version", ["1.1", "1.2"])
def test_a_version_directive_changes_no_value(read, version):
    assert read(f"%YAML {version}\n---\na: [22:00, y, 0644, 1e3]")[0].data == {"a": ["22:00", "y", 0o644, 1000.0]}


@pytest.mark.filterwarnings("error")
def test_an_anchor_may_be_redefined(read):
    assert read("[&a 1, &a 2, *a]")[0].data == [1, 2, 2]


def test_a_file_of_comments_declares_nothing(read):
    assert read("# none yet\n") == []


def test_keys_are_always_text_and_anchors_merge(read):
    assert read("a: &a {80: x, on: z}\nb: {<<: *a, 80: w}")[0].data["b"] == {"80": "w", "on": "z"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_from_windows_reads_the_same(read, encoding):
    assert read("a: é\r\nb: |\r\n  x\r\n".encode(encoding))[0].data == {"a": "é", "b": "x\n"}


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a: 1\nb: 2\na: 3", "a.yaml:3: duplicate key 'a'; it is already on line 1"),
        ("a:\n\tb: 1", "a.yaml:2: .*tab"),
        ("a: 1\nb: {{ .Values.b }}", "a.yaml:2: .*template"),
        (b"a: 1\nb: \xe9\n", "a.yaml:2: .*UTF-8"),
        ("a: !!python/object:os.system x", "a.yaml:1: cannot be read as a value with that tag"),
        ("a: 1\nb: !!int x", "a.yaml:2: cannot be read as a value with that tag"),
        ("a: 1\nb: .inf", "a.yaml:2: is a number that JSON does not have"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12\n", "a.yaml:1: .*Git LFS pointer"),
        ("", "a.yaml:1: the file is empty"),
        ("\ufeff\r\n", "a.yaml:1: the file is empty"),
        ("```yaml\na: 1\n```", "a.yaml:1: a Markdown fence"),
        ("a: 1\n<<<<<<< HEAD\nb: 1\n=======\nb: 2\n>>>>>>> main\n", "a.yaml:2: a merge conflict"),
        ("a: 1\nb:\xa02\nc: 3", "a.yaml:2: a non-breaking space"),
        ("a:\n  b:\xa02", "a.yaml:2: a non-breaking space"),
        ("a:\n\xa0\xa0b: 2", "a.yaml:2: a non-breaking space"),
        ('a: 1\nb: "x\nc: 2\nd: 3', "a.yaml:2: .*quoted"),
        ("a: 1\nb\nc: 2", "a.yaml:2: .*':'"),
        ("a: é\nb: \x00", "a.yaml:2: .*plain UTF-8"),
        ("a: ééééééé\nb: \x00", "a.yaml:2: .*plain UTF-8"),
        ('a: 1\nb: "\\U99999999"', "a.yaml:2: .*escape"),
        ("%YAML 1.3\n---\na: 1", "a.yaml:1: .*incompatible"),
        ("a: 1\nb: *a", "a.yaml:2: .*undefined alias"),
        ("a: 1\nb: {<<: 1}", "a.yaml:2: only a mapping"),
        ("a: &a [*a]", "a.yaml:1: an alias refers to the value that holds it"),
        ("[" * 5000, "a.yaml:1: values nest more than 100 deep"),
        ("{a: b:c, d: " + "[" * 10**6, "a.yaml:1: values nest more than 100 deep"),
        ("[" * 10**6, "a.yaml:1: values nest more than 100 deep"),
        (f"a: &a {'x' * 10**6}\nb: [{'*a,' * 1000}]", "a.yaml:1: aliases expand"),
        (BOMB, r"a.yaml:\d: aliases expand"),
        ("#" * (16 * 2**20 + 1), "a.yaml:1: the file is larger than 16 MiB"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_file_is_an_error_with_its_line(read, content, message):
    with pytest.raises(DeclarationError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("written", "value"),
    [
        *((text, text) for text in ("8e41725", "0x1234567890abcdef12", "0b12", "0x_", "1.2.3", "+", "9" * 5000)),
        *(("0X1F", 31), ("089", 89), ("-010", -8), ("1_0", 10), ("1e3", 1000.0), ("1" + "0" * 30, 1e30)),
        *(("!!binary aGk=", "hi"), ("!!float 1", 1.0), ("!!str 1", "1"), ("!!int '1'", 1)),
    ],
    ids=lambda value: str(value)[:24],
)
def test_only_what_kubectl_takes_for_a_number_is_one(read, written, value):
    (found,) = read(f"[{written} ]")[0].data
    assert (found, type(found)) == (value, type(value))


def test_a_key_may_be_repeated_with_its_value_and_a_merge_with_another(read):
    assert read("{a: 1, a: 1, <<: {b: 1}, <<: {c: 1}}")[0].data == {"a": 1, "b": 1, "c": 1}


@pytest.mark.parametrize("value", ["!!hunter2", "!!hunter2 x", "!!hunter2 [x]", "!hunter2 {}", "!!null hunter2"])
def test_a_value_that_looks_like_a_tag_is_not_shown(read, value):
    with pytest.raises(DeclarationError, match=r"a\.yaml:1: .*put it in quotes") as raised:
        read(f"password: {value}")
    assert "hunter" not in str(raised.value)
