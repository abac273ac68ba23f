"""The `sc-umapx` command. `jobs` is what it does, a call per stage."""

import sys
import warnings
from collections.abc import Sequence

from .arguments import parse
from .messages import explained, say
from .signals import Signals


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command. A failure is one line on standard error and a non-zero status."""
    arguments = parse(argv)
    with Signals() as signals, warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: say(f"warning: {explained(message)}")
        try:
            arguments.run(arguments, signals)
        except (KeyboardInterrupt, Exception) as error:
            signals.hold()
            # Compiled code can turn an interruption into another error.
            if signals.has_arrived or isinstance(error, KeyboardInterrupt):
                say("interrupted; nothing was written")
                return 130
            if sys.flags.dev_mode:
                raise
            say(f"error: {explained(error)}")
            return 1
    return 0
