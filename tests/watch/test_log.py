import logging
import re

from slackwater.errors import SlackwaterError
from slackwater.watch.log import log_to_stderr, logging_errors


def test_each_message_is_one_printable_line_with_a_timestamp_and_its_level(capsys):
    log_to_stderr()
    log_to_stderr()
    log = logging.getLogger("slackwater.watch.source")
    log.info("100% of\n  two lines\x1b[2J")
    log.warning("careful")
    for error in (SlackwaterError("ours"), KeyError("theirs")):
        with logging_errors():
            raise error

    lines = re.findall(r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ (.*)\n", capsys.readouterr().err, re.MULTILINE)

    assert lines == [r"100% of two lines\x1b[2J", "warning: careful", "error: ours", "error: KeyError: 'theirs'"]
