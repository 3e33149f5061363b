"""Renders the HTML templates in page/. All text is escaped."""

from pathlib import Path

import jinja2

from slackwater.report.messages import describe_refusal
from slackwater.text import counted, printable

PAGE = Path(__file__).with_name("page")


def render_page(template: str, **values: object) -> str:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(PAGE),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"counted": counted, "describe_refusal": describe_refusal, "printable": printable}
    return templates.get_template(template).render(style=(PAGE / "page.css").read_text(encoding="utf-8"), **values)
