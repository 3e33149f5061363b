"""Links a project to this installation of Slackwater, and writes the requirement that reproduces it."""

import os
import site
import sys
import sysconfig
import venv
from importlib.metadata import distribution
from pathlib import Path

import msgspec

_SCRIPTS = ("slackwater", "pulumi-resource-slackwater")


class _Revision(msgspec.Struct):
    vcs: str
    commit_id: str


class Origin(msgspec.Struct):
    """An installer's `direct_url.json`, from which it has already removed any password."""

    url: str
    vcs_info: _Revision | None = None
    subdirectory: str = ""

    @property
    def is_local(self) -> bool:
        return self.url.startswith("file:")

    @property
    def requirement(self) -> str:
        """Always a URL, because the bare name would install whatever PyPI has under it."""
        address = f"{self.vcs_info.vcs}+{self.url}@{self.vcs_info.commit_id}" if self.vcs_info else self.url
        return f"slackwater @ {address}" + (f"#subdirectory={self.subdirectory}" if self.subdirectory else "")


def origin() -> Origin | None:
    """Return None after an install from an index or a folder of wheels, which records no URL."""
    recorded = distribution("slackwater").read_text("direct_url.json")
    return msgspec.json.decode(recorded, type=Origin) if recorded else None


def requirements(source: Origin | None) -> str:
    advice = "# Slackwater is not on PyPI, so give its address: slackwater @ git+https://HOST/PATH@COMMIT\n"
    return advice + (f"{source.requirement}\n" if source else "")


def link_environment(folder: Path) -> None:
    """Make a virtual environment that borrows this one's packages, unless `folder` exists.

    Pulumi.yaml looks there for Python and for our provider. A symlink would not do: this environment may not be
    a virtual one, and `rm -r .venv/` would empty it.
    """
    if os.path.lexists(folder):
        return
    venv.create(folder, symlinks=True)
    (folder / ".gitignore").write_text("*\n")
    ours = [each for each in sys.path if each in (*site.getsitepackages(), site.getusersitepackages())]
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": os.fspath(folder)}))
    (packages / "borrowed.pth").write_text("".join(f"import site; site.addsitedir({each!a})\n" for each in ours))
    for file in distribution("slackwater").files or ():
        if file.name in _SCRIPTS:
            (folder / "bin" / file.name).symlink_to(Path(file.locate()).resolve())
