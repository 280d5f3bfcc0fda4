"""The timer that drives a `StreamingRunner`."""

import logging
import time
from concurrent.futures import Future, wait
from datetime import UTC, datetime, timedelta

from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.base import BaseTrigger

from market_te.monitor.runner import StreamingRunner

_TICK_SECONDS = 0.1


class _FixedDelayTrigger(BaseTrigger):  # type: ignore[misc]
    """Unlike an interval trigger, it has no missed runs to make up if the clock is set forward."""

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime:
        """Return `now` if there is no `previous_fire_time`, and otherwise one tick later."""
        return now + timedelta(seconds=_TICK_SECONDS if previous_fire_time else 0)


def run_on_schedule(runner: StreamingRunner) -> None:
    """Tick `runner` until its input has ended and every window is stored.

    A vendor's feed never ends. An error in a tick is raised here, in the calling thread.
    """
    completion: Future[None] = Future()

    def run_scheduled_tick() -> None:
        if completion.done():
            return
        try:
            # Just short of a tick, or the scheduler would skip the next one.
            deadline = time.monotonic() + 0.9 * _TICK_SECONDS
            runner.run_tick()
            # A result that arrives before the next tick is stored at once.
            runner.poll_workers(max(deadline - time.monotonic(), 0))
        except BaseException as error:
            completion.set_exception(error)
        else:
            if runner.is_finished:
                completion.set_result(None)

    # It warns of each tick that it skips because the previous one still runs, which is harmless.
    logging.getLogger("apscheduler").setLevel(logging.ERROR)
    scheduler = BackgroundScheduler(timezone=UTC)
    job = scheduler.add_job(run_scheduled_tick, _FixedDelayTrigger(), misfire_grace_time=None)
    scheduler.start()
    try:
        while not wait([completion], timeout=0.5).done:
            # The scheduler follows the wall clock, and would wait for one that was set back.
            if job.next_run_time - (now := datetime.now(UTC)) > timedelta(seconds=1):
                job.modify(next_run_time=now)
    finally:
        scheduler.shutdown()
        # After an OSError, such as a full disk, storing the last bins would fail too.
        if not completion.done() or not isinstance(completion.exception(), OSError):
            runner.stop_stream()
    completion.result()
