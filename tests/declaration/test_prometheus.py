import pytest

from slackwater.declaration.project import load_declaration
from slackwater.declaration.prometheus import BasicAuth, Prometheus, SecretSource
from slackwater.declaration.yaml.documents import DeclarationError
from slackwater.engine.saved_plan import declaration_digests

PEM = "-----BEGIN CERTIFICATE-----\n"


@pytest.fixture
def load(tmp_path):
    folder = tmp_path / "stacks/prod"
    folder.mkdir(parents=True)
    (folder / "ca.pem").write_text(PEM)

    def load(settings):
        (folder / "fleet.yaml").write_text(f"clusters:\n  east:\n    prometheus: {settings}\n")
        return load_declaration(tmp_path, None)

    return load


def test_every_key_is_read(load):
    written = """{url: 'https://mimir/prometheus/', tenant: a, tenantHeader: THANOS-TENANT, selector: {cluster: east},
      caFile: ca.pem, basicAuth: {username: me, password: {env: PASSWORD}}}"""

    assert load(written).clusters[0].prometheus == Prometheus(
        url="https://mimir/prometheus",
        tenant="a",
        tenant_header="THANOS-TENANT",
        selector={"cluster": "east"},
        ca_data=PEM,
        basic_auth=BasicAuth(username="me", password=SecretSource(env="PASSWORD")),
    )


def test_a_saved_plan_outlasts_a_change_of_prometheus(load):
    assert load("").clusters[0].prometheus is None
    assert declaration_digests(load("")) == declaration_digests(load("{url: 'http://p', caFile: /not/here.pem}"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("{url: 'http://me:hunter2@p'}", "must not hold a user name or a password"),
        ("{url: 'http://me:hunter2/x@p'}", "must not hold a user name or a password"),
        ("'http://me:hunter2@p'", "must be a mapping with a `url`"),
        ("{url: 'http://p?token=hunter2'}", "must not hold a query"),
        ("{url: 'http://p:hunter2'}", "must be an http or https URL"),
        ("{url: 'p:9090'}", "must be an http or https URL"),
        ("{url: 'http://p', bearerToken: hunter2}", "never the credential itself"),
        ("{url: 'http://p', bearerToken: {env: A, file: /hunter2}}", "must be either"),
        ("{url: 'http://p', bearerToken: {env: hunter2}}", "name of an environment variable"),
        ("{url: 'http://p', bearerToken: {file: hunter2}}", "an absolute path"),
        ("{url: 'http://p', basicAuth: {username: me, password: hunter2}}", "never the credential itself"),
        ("{url: 'http://p', bearerToken: {env: A}, basicAuth: {username: me, password: {env: B}}}", "not both"),
        ("{url: 'http://p', selector: {'a=\"b\"}': c}}", "Prometheus label names"),
        ("{url: 'http://p', caFile: other.pem}", "no such file"),
        ("{url: 'http://p', caFile: fleet.yaml}", "must hold PEM certificates"),
    ],
)
def test_a_fault_names_its_line_and_shows_no_value(load, settings, message):
    with pytest.raises(DeclarationError, match=rf"fleet\.yaml:3: .*{message}") as raised:
        load(settings)

    assert "hunter2" not in str(raised.value)


def test_mid_comes_from_koordlet_unless_the_cluster_says_otherwise(load):
    usual = load("{url: 'http://p'}").clusters[0]
    other = load("{url: 'http://p'}\n    midSource: prometheus\n    midEvictionThreshold: 70%").clusters[0]

    assert (usual.mid_source, usual.mid_eviction_percent) == ("koordlet", 85)
    assert (other.mid_source, other.mid_eviction_percent) == ("prometheus", 70)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("\n    midSource: prometheus", "fleet.yaml:4: .*also needs `prometheus`"),
        ("\n    midSource: Prometheus", "fleet.yaml:4: .*prometheus"),
        ("\n    midEvictionThreshold: 70%", "fleet.yaml:4: .*only with `midSource: prometheus`"),
        ("\n    midEvictionThreshold: 0.7", "fleet.yaml:4: .*a whole percentage from 10% to 99%"),
    ],
)
def test_mid_settings_that_cannot_work_are_refused(load, settings, message):
    with pytest.raises(DeclarationError, match=message):
        load(settings)
