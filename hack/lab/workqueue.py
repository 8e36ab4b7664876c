"""The loop that calls a reconciler: one call at a time for each key, and again after a failure."""

import logging
import math
import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import httpx

from .kube import ApiError, Key

Reconciler = Callable[[Key], float | None]
"""Returns the seconds after which it wants the key again, if it does."""

LONGEST_BACKOFF = 5


def file_logger(path: Path) -> logging.Logger:
    """For a stand-in that runs in the test's own process."""
    logger, handler = logging.Logger(path.stem), logging.FileHandler(path, delay=True)
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    logger.addHandler(handler)
    return logger


class WorkQueue:
    def __init__(self, log: logging.Logger) -> None:
        self._log, self._changed, self._closed = log, threading.Condition(), False
        self._due: dict[Key, float] = {}
        self._active: set[Key] = set()
        self._failures: Counter[Key] = Counter()

    def add(self, key: Key, after: float = 0) -> None:
        with self._changed:
            self._due[key] = min(self._due.get(key, math.inf), time.monotonic() + after)
            self._changed.notify()

    def start(self, reconcile: Reconciler, workers: int = 1) -> None:
        for _ in range(workers):
            threading.Thread(target=self._work, args=(reconcile,), daemon=True).start()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _take(self) -> Key | None:
        with self._changed:
            while not self._closed:
                waiting = (key for key in self._due if key not in self._active)
                key = min(waiting, key=self._due.__getitem__, default=None)
                delay = self._due[key] - time.monotonic() if key else math.inf
                if key and delay <= 0:
                    del self._due[key]
                    self._active.add(key)
                    return key
                self._changed.wait(min(delay, 1))
            return None

    def _work(self, reconcile: Reconciler) -> None:
        while key := self._take():
            try:
                after = reconcile(key)
                del self._failures[key]
            except Exception as error:
                expected = isinstance(error, ApiError | httpx.HTTPError)
                self._log.warning("%s: %r", key.path(), error, exc_info=not expected)
                after = min(0.02 * 2 ** min(self._failures[key], 10), LONGEST_BACKOFF)
                self._failures[key] += 1
            with self._changed:
                self._active.remove(key)
                if after is not None:
                    self.add(key, after)
