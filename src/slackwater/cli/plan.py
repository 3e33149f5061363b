"""`slackwater plan`: prints a plan, and can save it for `apply`."""

from argparse import Namespace
from pathlib import Path

from slackwater.cli import inputs
from slackwater.cli.messages import tell, tell_faults
from slackwater.engine.handoff import Handoff
from slackwater.engine.saved_plan import save_plan
from slackwater.kube.state import Snapshot
from slackwater.plan.advice import advised
from slackwater.plan.baseline import plan_base, with_base_plugins, with_warnings
from slackwater.report.json import render_json
from slackwater.report.markdown import render_markdown
from slackwater.report.preview import Preview
from slackwater.report.review import Review
from slackwater.report.text import render_text


def run(arguments: Namespace) -> int:
    written = inputs.read_declaration(arguments)
    declaration, base, warnings = inputs.compare_with_base(arguments, written, without="so causes are not told apart")
    snapshot = inputs.read_snapshot(arguments, with_base_plugins(declaration, base) if base else declaration, base)
    planned = inputs.make_plan(arguments, inputs.Inputs(declaration, snapshot, inputs.moment(arguments, snapshot)))
    base_plan = plan_base(base, snapshot, planned.now) if base else None
    preview = _preview(arguments, Handoff(declaration, planned))
    # Advice takes several more plans, so a program gets it only by asking.
    is_advised = arguments.detail or arguments.format != "json"
    shown = advised(planned, declaration, snapshot, detail=arguments.detail) if is_advised else planned
    review = Review(with_warnings(shown, warnings), base=base_plan, preview=preview)
    if arguments.out:
        deletions = preview.deletions if preview else ()
        save_plan(arguments.out, planned, written, overrides=inputs.overrides(arguments), deletions=deletions)
    print(_render(review, snapshot, arguments.format, detail=arguments.detail))
    if tell_faults(review):
        if preview and preview.faults:
            tell("--no-preview plans without Pulumi, its login and its stack.")
        return 1
    return 2 if arguments.detailed_exitcode and review.changed else 0


def _preview(arguments: Namespace, handoff: Handoff) -> Preview | None:
    if arguments.snapshot or arguments.no_preview:
        return None
    from slackwater.engine.runner import Engine

    engine = Engine(Path(), arguments.organization)
    return engine.preview(handoff) if engine.has_project else None


def _render(review: Review, snapshot: Snapshot, form: str, *, detail: bool) -> str:
    if form == "html":
        from slackwater.report.html import render_html

        return render_html(review, snapshot, findings=review.findings())
    if form == "text":
        return render_text(review, detail=detail)
    return {"json": render_json, "markdown": render_markdown}[form](review)
