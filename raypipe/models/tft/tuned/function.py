"""The tuned forward pass as one operation of torch's autograd, shared out among threads."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor

from raypipe.models.flat import FlatParameters
from raypipe.models.tft.tuned.forward import Forward, by_window, in_lanes
from raypipe.models.tft.tuned.tape import Tape, Value
from raypipe.models.tft.tuned.vectors import LANES

_PIECE = 4 * LANES  # windows; more of them fall out of the cache, and fewer spend the time in Python
FEWEST_VALUES_A_THREAD = 200_000  # with less, handing the interpreter back and forth costs more than a thread gains
_INPUTS = ("encoder_cat", "encoder_cont", "encoder_lengths", "decoder_cat", "decoder_cont")
Recorded = tuple[slice, Tape, Value]


class TunedTFT:
    """It takes over the module's parameters. Each thread has fixed pieces of a batch, and a gradient of its own."""

    def __init__(self, tft: Any, threads: int) -> None:
        self.tft, self.parameters, self.threads = tft, FlatParameters(tft), threads
        self._weights = self.parameters.views(self.parameters.whole)
        self._gradients = torch.zeros(threads, len(self.parameters.whole))
        self._gradient_views = [self.parameters.views(each) for each in self._gradients]
        self._pool = ThreadPoolExecutor(threads)

    def __call__(self, inputs: dict[str, Tensor]) -> Tensor:
        """The normalised quantiles, for the stock model's inputs."""
        arrays = {name: inputs[name].numpy() for name in _INPUTS}
        if torch.is_grad_enabled():
            return _Differentiated.apply(self.parameters.whole, self, arrays)
        return self.forward(arrays, record=False)[0]

    def _on_threads(self, threads: int, work: Callable[[int], None]) -> None:
        others = self._pool.map(work, range(1, threads))
        work(0)
        list(others)

    def forward(self, inputs: dict[str, np.ndarray], record: bool) -> tuple[Tensor, list[list[Recorded]]]:
        windows, horizon, _ = inputs["decoder_cont"].shape
        values = windows * (inputs["encoder_cont"].shape[1] + horizon) * self.tft.hparams.hidden_size
        threads = min(max(values // FEWEST_VALUES_A_THREAD, 1), self.threads)
        size = min(-(-windows // (threads * LANES)) * LANES, _PIECE)
        seed = int(torch.randint(2**62, ())) if self.tft.training else None
        quantiles = np.empty((windows, horizon, self.tft.hparams.output_size), np.float32)
        recorded: list[list[Recorded]] = [[] for _ in range(threads)]

        def work(thread: int) -> None:
            for start in range(thread * size, windows, threads * size):
                piece, gradients = slice(start, start + size), self._gradient_views[thread] if record else None
                tape = Tape(self._weights, gradients, None if seed is None else seed + start)
                output = Forward(self.tft, tape, {name: each[piece] for name, each in inputs.items()}).quantiles()
                quantiles[piece] = by_window(output.data, len(quantiles[piece]))
                recorded[thread].append((piece, tape, output))

        self._on_threads(threads, work)
        return torch.from_numpy(quantiles), recorded

    def backward(self, recorded: list[list[Recorded]], gradient: np.ndarray) -> Tensor:
        def work(thread: int) -> None:
            self._gradients[thread].zero_()
            for piece, tape, output in reversed(recorded[thread]):
                output.receive(in_lanes(gradient[piece]))
                tape.backward()

        self._on_threads(len(recorded), work)
        return self._gradients[: len(recorded)].sum(dim=0)


class _Differentiated(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, _parameters: Tensor, tuned: TunedTFT, inputs: dict[str, np.ndarray]) -> Tensor:
        quantiles, context.recorded = tuned.forward(inputs, record=True)
        context.tuned = tuned
        return quantiles

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return context.tuned.backward(vars(context).pop("recorded"), gradient.numpy()), None, None
