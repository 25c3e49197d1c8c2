"""Keeping Ray Data's scheduling loop from spinning. `ray_private.rest_while_ahead_callback` loads this."""

import time
from typing import Any

from ray.data._internal.execution.execution_callback import ExecutionCallback
from typing_extensions import override

_SHORTEST_REST_S, _LONGEST_REST_S = 0.001, 0.25


class RestWhileAhead(ExecutionCallback):
    """Sleeps in the loop while output is waiting.

    The rests double for as long as nothing is made or taken. So they stay shorter than the consumer's time for a task.
    """

    _rest_s = 0.0
    _outputs_waiting = 0

    @override
    def on_execution_step(self, executor: Any) -> None:
        _, last_operator = getattr(executor, "_output_node", (None, None))
        outputs_waiting = len(getattr(last_operator, "output_queue", ()))
        is_at_rest = outputs_waiting == self._outputs_waiting > 0
        self._rest_s = min(max(2 * self._rest_s, _SHORTEST_REST_S), _LONGEST_REST_S) if is_at_rest else 0
        self._outputs_waiting = outputs_waiting
        time.sleep(self._rest_s)
