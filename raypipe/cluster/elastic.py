"""Ray Train's scaling and failure policies, made quick. They run in its controller."""

import time
from collections.abc import Callable
from typing import Any

from ray.train.v2._internal.exceptions import InsufficientClusterResourcesError, WorkerGroupStartupTimeoutError
from ray.train.v2._internal.execution.failure_handling import FailureDecision, FailurePolicy
from ray.train.v2._internal.execution.scaling_policy import ElasticScalingPolicy, NoopDecision

from raypipe.cluster import internals
from raypipe.cluster.sizing import Sizing

_SETTLE_S = 2.0


class FreeRoomPolicy(ElasticScalingPolicy):
    """Starts as many workers as there is free room for now.

    Ray's own policy reads reservations that are up to 20 s old, still count a lost node, and stay with a killed
    job for 180 s. As it does, this one asks the autoscaler for the most workers.
    """

    def __init__(self, scaling_config: Any, sizing: Sizing) -> None:
        super().__init__(scaling_config)
        self._sizing = sizing
        self._short_since: float | None = None

    def make_decision_for_non_running_worker_group(self) -> Any:
        self._maybe_send_resource_request()
        sizing = self._sizing
        free = min(sizing.capacity(internals.free_room().values()), sizing.most)
        if free < min(sizing.capacity(internals.usable_nodes().values()), sizing.most):
            # What the last workers held takes a moment to show as free.
            self._short_since = self._short_since or time.monotonic()
            if time.monotonic() - self._short_since < _SETTLE_S:
                return NoopDecision()
        if free < sizing.fewest:
            return NoopDecision()
        self._short_since = None
        return self._get_resize_decision(free)

    def make_decision_for_running_worker_group(self, worker_group_state: Any, worker_group_status: Any) -> Any:
        """A resize from here would kill the workers in mid-step. The driver has them checkpoint and leave."""
        self._maybe_send_resource_request()
        return NoopDecision()


class ReportAndRetry(FailurePolicy):
    """Whoever gets the reports decides when to give up."""

    def __init__(self, failure_config: Any, report: Callable[[str], None]) -> None:
        super().__init__(failure_config)
        self._report = report

    def make_decision(self, training_failed_error: Any) -> FailureDecision:
        cause = getattr(training_failed_error, "controller_failure", None)
        if isinstance(cause, InsufficientClusterResourcesError):
            return FailureDecision.RAISE
        if not isinstance(cause, WorkerGroupStartupTimeoutError):  # the room was gone, which is no failure
            print(training_failed_error)
            self._report(str(training_failed_error))
        return FailureDecision.RETRY
