"""The plan as a pull-request comment: the outcome first, then folded detail, cut to fit GitHub's limit.

Text from a cluster or a manifest goes only into code spans and blocks, where it cannot be markup or a mention.
"""

import html
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from slackwater.mid.marks import MID_CPU, MID_MEMORY
from slackwater.report.effects import ALWAYS_SHOWN, Tally, mid_words, summed_up, tally_of
from slackwater.report.messages import plan_warnings
from slackwater.report.outlook import blocker_lines, outlook_title, outlooks_of
from slackwater.report.review import PREVENTED, REMOVED, Review
from slackwater.text import counted, grouped, printable

# GitHub allows 65,536 characters. Counting bytes is safer, and the rest is left for a backtest and a marker.
MAX_BYTES = 59_000
_LONGEST_LINE = 600
_MOST_BLOCKS = 60
_CUT_NOTE_BYTES = 400
_FEW_WARNINGS = 5
_FEW_POOLS = 10


@dataclass(frozen=True)
class Block:
    title: str
    lines: Sequence[str]
    folded: bool = True

    def render(self, room: int) -> tuple[str, int]:
        """Return the block with at most `room` bytes of lines, and the number of lines left out."""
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


def render_markdown(review: Review) -> str:
    plan = review.plan
    summary = [f"### Slackwater plan for {code(plan.stack)}: {review.headline}"]
    if review.effects or any(review.by_cause.values()):
        summary.append("\n".join(_table(review)))
    summary.append("\n".join(f"- {verdict}" for verdict in _verdicts(review)))
    return document(summary, list(_blocks(review)), command="slackwater plan")


def code(text: str) -> str:
    fence = _fence(text, shortest=1)
    return f"{fence} {_line(text)} {fence}" if "`" in text else f"`{_line(text)}`"


def document(summary: Sequence[str], blocks: Sequence[Block], *, command: str, most_bytes: int = MAX_BYTES) -> str:
    """Join the summary and the blocks. Short blocks stay whole, and long ones share the room that is left."""
    blocks = [block for block in blocks if block.lines]
    room = most_bytes - _CUT_NOTE_BYTES - sum(len(part.encode()) + 2 for part in summary)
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


def _table(review: Review) -> Iterator[str]:
    rows = {title: effects for title, effects in review.by_cause.items() if effects or title != PREVENTED}
    if not rows:
        rows = {"This plan": review.done} | ({"Only observed": review.only_observed} if review.plan.observed else {})
    totals = {title: tally_of(effects) for title, effects in rows.items()}
    columns = [each for each in Tally if each in ALWAYS_SHOWN or any(total[each] for total in totals.values())]
    columns = [each for each in columns if each is not Tally.REPAIRED]
    yield f"| | {' | '.join(each.label[0].upper() + each.label[1:] for each in columns)} | Mid gained |"
    yield "|---|" + "--:|" * (len(columns) + 1)
    for title, total in totals.items():
        gained = mid_words(total, sign="+") if total[MID_CPU] or total[MID_MEMORY] else "0"
        yield f"| {title} | {' | '.join(f'{total[column]:,}' for column in columns)} | {gained} |"


def _verdicts(review: Review) -> Iterator[str]:
    violations = review.violations()
    if mandatory := len(review.mandatory_violations()):
        yield f"**Policy: blocked** by {counted(mandatory, 'mandatory violation')}"
    else:
        yield "Policy: passed" + (f", with {counted(len(violations), 'advisory violation')}" if violations else "")
    if errors := review.errors():
        yield f"**{counted(len(errors), 'error')}**"
    if unread := sum(cluster.unreachable is not None for cluster in review.plan.clusters.values()):
        yield f"**{counted(unread, 'cluster')} unreachable**, and not planned"
    for name, outlook in islice(outlooks_of(review.plan).items(), _FEW_POOLS):
        yield outlook_title(code(name), outlook)
    if observed := review.plan.observed:
        yield f"**Observe only:** what is shown for {', '.join(observed)} will not be applied"
    if review.preview is None:
        yield "Pulumi's preview: not run, so what it would delete is not shown"
    else:
        counts = Counter(step.operation for step in review.preview.steps)
        steps = ", ".join(f"{count:,} to {operation}" for operation, count in counts.items())
        ending = "failed" if review.preview.faults else "stopped by policy, so what it would delete may not be shown"
        yield "Pulumi's preview: " + (ending if review.preview.errors else steps or "no changes")


def _blocks(review: Review) -> Iterator[Block]:
    preview = review.preview
    yield Block(REMOVED, review.removals(), folded=False)
    yield Block("Policy violations", review.violations(), folded=False)
    yield Block("Errors", review.errors(), folded=False)
    yield Block("Pulumi deletes", preview.deletions if preview else (), folded=False)
    for name, outlook in outlooks_of(review.plan).items():
        yield Block(f"Pool {name}: what holds its idle nodes", list(blocker_lines(outlook)), folded=False)
    warnings = list(plan_warnings(review.plan))
    yield Block(counted(len(warnings), "warning"), warnings, folded=len(warnings) > _FEW_WARNINGS)
    for cause, effects in (review.by_cause or {"": review.effects}).items():
        for section, found in grouped((effect.section, effect) for effect in effects).items():
            title = ": ".join(part for part in (cause, section, summed_up(found)) if part)
            yield Block(title, [line for effect in found for line in effect.lines])
    for name, pool in review.plan.pools().items():
        held = [f"{each.node}: {each.reason}" for each in pool.held]
        yield Block(f"Pool {name}: {counted(len(held), 'node')} held", held)
    yield Block("Pulumi's steps", [" ".join(step) for step in preview.steps] if preview else ())


def _line(text: str) -> str:
    line = printable(text)
    return line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}... (cut)"


def _fence(text: str, *, shortest: int) -> str:
    longest = max((min(len(run), _LONGEST_LINE) for run in re.findall("`+", text)), default=0)
    return "`" * max(shortest, longest + 1)
