"""Markdown in which users' text stays text, and which fits a GitHub comment.

Text from a cluster or a manifest goes only into code, where nothing is markup, a link or a mention.
"""

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass

from slackwater.wording import counted, printable

# GitHub's limit is 65,536 characters. Counting bytes is on the safe side, and the rest is for a comment's marker.
MAX_BYTES = 65_000
_LONGEST_LINE = 600
_MOST_BLOCKS = 60
_CUT_NOTE_BYTES = 400


def code(text: str) -> str:
    fence = _fence(text, shortest=1)
    return f"{fence} {_line(text)} {fence}" if "`" in text else f"`{_line(text)}`"


@dataclass(frozen=True)
class Block:
    title: str
    lines: Sequence[str]
    folded: bool = True

    def render(self, room: int) -> tuple[str, int]:
        """As much as fits `room` bytes beyond its frame, and the number of lines left out."""
        kept: list[str] = []
        for line in map(_line, self.lines):
            room -= len(line.encode()) + 1
            if room < 0:
                break
            kept.append(line)
        cut = len(self.lines) - len(kept)
        body = "\n".join([*kept, f"... and {counted(cut, 'more line')}"] if cut else kept)
        fence, title = _fence("\n".join(self.lines), shortest=3), html.escape(_line(self.title))
        opening = "<details>" if self.folded else "<details open>"
        return f"{opening}<summary><code>{title}</code></summary>\n\n{fence}text\n{body}\n{fence}\n\n</details>", cut


def document(summary: Sequence[str], blocks: Sequence[Block], *, command: str) -> str:
    """The whole summary, then the blocks. Short ones stay whole, and long ones share the room that is left."""
    blocks = [block for block in blocks if block.lines]
    room = MAX_BYTES - _CUT_NOTE_BYTES - sum(len(part.encode()) + 2 for part in summary)
    shown: list[Block] = []
    for block in blocks[:_MOST_BLOCKS]:
        frame = len(block.render(0)[0].encode()) + 2
        if frame < room // 4:
            shown.append(block)
            room -= frame
    rendered: dict[int, str] = {}
    lines_cut = sum(len(block.lines) for block in blocks) - sum(len(block.lines) for block in shown)
    by_size = sorted(enumerate(shown), key=lambda numbered: sum(map(len, numbered[1].lines)))
    for done, (index, block) in enumerate(by_size):
        rendered[index], cut = block.render(room // (len(shown) - done))
        room -= max(0, len(rendered[index].encode()) - len(block.render(0)[0].encode()))
        lines_cut += cut
    parts = [*summary, *(rendered[index] for index in range(len(shown)))]
    if lines_cut:
        whole = f", including {counted(len(blocks) - len(shown), 'whole section')}" if len(shown) < len(blocks) else ""
        parts.append(
            f"Cut to fit a comment: {counted(lines_cut, 'line')} of detail{whole}. `{command}` prints them all."
        )
    return "\n\n".join(parts)


def _line(text: str) -> str:
    line = printable(text)
    return line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}... (cut)"


def _fence(text: str, *, shortest: int) -> str:
    longest = max((min(len(run), _LONGEST_LINE) for run in re.findall("`+", text)), default=0)
    return "`" * max(shortest, longest + 1)
