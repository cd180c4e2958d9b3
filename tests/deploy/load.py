"""Sessions that run until a test has seen enough."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import cycle
from threading import Event

from tests.service.wire import panned

MOST_UNANSWERED = 8  # frames of one session. Its look-ahead must be shorter


class Feed:
    def __init__(self):
        self.sent = 0
        self.results = []

    def run(self, client, stop, options):
        for result in client.stream(self._frames(stop), **options):
            self.results.append(result)

    def _frames(self, stop):
        for frame in cycle(panned(60)):
            # On a slow machine, a backlog would make each step of a test longer than the last.
            while not stop.wait(0.1) and self.sent - len(self.results) >= MOST_UNANSWERED:
                pass
            if stop.is_set():
                return
            self.sent += 1
            yield frame


@contextmanager
def feeding(client, sessions):
    """sessions: the keywords for each `stream`. On exit, all their results are in."""
    stop, feeds = Event(), [Feed() for _ in sessions]
    with ThreadPoolExecutor(len(feeds)) as threads:
        runs = [
            threads.submit(feed.run, client, stop, options)
            for feed, options in zip(feeds, sessions, strict=True)
        ]
        try:
            yield feeds
        finally:
            stop.set()
            for run in runs:
                run.result()
