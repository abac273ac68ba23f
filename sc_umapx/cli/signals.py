"""Ctrl-C, a scheduler's time limit and a closed terminal all stop the work, at a moment when that is safe."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

# Windows has no hang-up.
STOPPING = [number for number in signal.Signals if number.name in {"SIGINT", "SIGTERM", "SIGHUP"}]


class Signals:
    """While it is entered, a stopping signal raises KeyboardInterrupt, unless it is held back."""

    def __init__(self) -> None:
        self.has_arrived = self._is_held = False
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        for number in STOPPING:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                self._previous[number] = signal.signal(number, self._receive)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _receive(self, *_: object) -> None:
        self.has_arrived = True
        if not self._is_held:
            raise KeyboardInterrupt

    def hold(self) -> None:
        """Let no signal interrupt from now on."""
        self._is_held = True

    def check(self) -> None:
        """Stop if a signal was held back, or if Python dropped its exception, as it does in a finaliser."""
        if self.has_arrived:
            raise KeyboardInterrupt

    @contextmanager
    def held(self) -> Iterator[None]:
        """Put off a signal until the block has ended."""
        self.check()
        self._is_held = True
        yield
        self._is_held = False
        self.check()
