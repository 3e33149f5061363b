"""Runs every benchmark, or those that are named, each in a process of its own."""

import argparse
import subprocess
import sys
from pathlib import Path

_FOLDER = Path(__file__).parent


def main() -> None:
    files = sorted(_FOLDER.glob("[a-z]*.py"))
    known = [file.stem for file in files if 'if __name__ == "__main__":' in file.read_text(encoding="utf-8")]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
    names = parser.parse_args().names or known
    if unknown := set(names) - set(known):
        parser.error(f"there is no benchmark {min(unknown)}; known: {', '.join(known)}")
    broken = []
    for name in names:
        print(f"\n== {name}", flush=True)
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], cwd=_FOLDER.parent).returncode:
            broken.append(name)
    sys.exit(f"\nThese ended in an error: {', '.join(broken)}" if broken else 0)


main()
