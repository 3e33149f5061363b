"""The plan as one page that needs no other file and no network."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import jinja2

from slackwater.kube.state import ClusterState, Snapshot
from slackwater.mid import MID_CPU, MID_MEMORY
from slackwater.planning import ClusterPlan
from slackwater.report.mid_steps import mid_words
from slackwater.report.outcome import ALWAYS_SHOWN, Tally, tally_of
from slackwater.report.outlook import blocker_lines, outlooks_of
from slackwater.report.pictures import Grid, Loads, mid_grid, pool_grid
from slackwater.report.review import REMOVED, Review
from slackwater.wording import counted, printable

_PAGE = Path(__file__).with_name("page")


def render_html(review: Review, snapshot: Snapshot, *, findings: Mapping[str, Sequence[str]]) -> str:
    """`findings` are titled lists of lines, shown above the pictures."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_PAGE),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"counted": counted, "printable": printable}
    script, plan, total = (_PAGE / "page.js").read_text(encoding="utf-8"), review.plan, tally_of(review.done)
    faults = {
        REMOVED: review.removals(),
        "Policy violations": list(map(str, plan.violations)),
        "Errors": list(plan.errors()),
    }
    return templates.get_template("page.html").render(
        plan=plan,
        outcome=review.headline,
        figures={each.label: f"{total[each]:,}" for each in Tally if total[each] or each in ALWAYS_SHOWN},
        mid_gained=mid_words(total[MID_CPU], total[MID_MEMORY], sign="+"),
        faults=faults,
        outlooks={name: (each, list(blocker_lines(each))) for name, each in outlooks_of(plan).items()},
        findings={**findings, "Warnings": list(plan.warnings())},
        fields=[f"{effect.section}: {line}" for effect in review.effects if not effect.drawn for line in effect.lines],
        pictures={
            name: _pictures(cluster, state)
            for name, cluster in plan.clusters.items()
            if isinstance(state := snapshot.clusters[name], ClusterState)
        },
        style=(_PAGE / "page.css").read_text(encoding="utf-8"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _pictures(cluster: ClusterPlan, state: ClusterState) -> tuple[dict[str, Grid], Grid | None]:
    loads = Loads(state, (move for pool in cluster.pools.values() for move in pool.moves))
    pools = {name: pool_grid(pool, loads) for name, pool in cluster.pools.items()}
    return pools, mid_grid(cluster.mid, state) if cluster.mid else None
