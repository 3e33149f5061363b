"""The exact programs that are fetched on Linux x86-64."""

from slackwater.toolchain.fetch import Package

_CHANNEL = "https://conda.anaconda.org/conda-forge/linux-64"

KUBERNETES_PLUGIN_VERSION = "4.25.0"
CURRENT_ENGINE_VERSION = "3.277.0"

ENGINE = Package(
    url=f"{_CHANNEL}/pulumi-core-3.125.0-ha8f183a_0.conda",
    sha256="37482b5b8b6b31e5f822fde7d46cad144c4f26160a06777fc77d4441c2cd433c",
    programs=("pulumi",),
)
LANGUAGE_HOST = Package(
    url=f"{_CHANNEL}/pulumi-sdk-python-3.125.0-ha8f183a_0.conda",
    sha256="7eb2ddff2c79a037aaa7d361311f50c5bb29c3e8bd1b2931f3aa8cf0fe72b552",
    programs=(
        "pulumi-analyzer-policy-python",
        "pulumi-language-python",
        "pulumi-language-python-exec",
        "pulumi-resource-pulumi-python",
    ),
)
CONTROL_PLANE = (
    Package(
        url=f"{_CHANNEL}/etcd-3.4.16-ha8f183a_0.tar.bz2",
        sha256="0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4",
        programs=("etcd",),
    ),
    Package(
        url=f"{_CHANNEL}/kubernetes-server-1.34.3-h6950dcc_0.conda",
        sha256="631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
        programs=("kube-apiserver", "kube-controller-manager", "kube-scheduler"),
    ),
    Package(
        url=f"{_CHANNEL}/kubernetes-client-1.34.3-h6950dcc_0.conda",
        sha256="1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
        programs=("kubectl",),
    ),
)
PROMETHEUS = Package(
    url=f"{_CHANNEL}/prometheus-2.34.0-ha8f183a_0.tar.bz2",
    sha256="8fa3d0b91d722c2e98ce9f74f497f9e5a7134f60cd9454766a84bd887b948954",
    programs=("prometheus",),
)

# Only the tests fetch this, to check the workflows that `init` writes.
ACTIONLINT = Package(
    url=f"{_CHANNEL}/actionlint-1.7.12-h8bc977c_0.conda",
    sha256="1fff5ee0d83045ef90104ca83f52b4c44feb4ab2036fc7903fe9733f50721209",
    programs=("actionlint",),
)
