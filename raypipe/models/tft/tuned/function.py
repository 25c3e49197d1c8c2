"""The tuned forward pass as one operation of torch's autograd, shared out among threads."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from raypipe.models.flat import FlatParameters
from raypipe.models.tft.tuned.forward import ForwardPass, by_window, in_lanes
from raypipe.models.tft.tuned.tape import Tape, Value
from raypipe.models.tft.tuned.vectors import LANES

_MAX_PIECE_WINDOWS = 4 * LANES  # larger pieces fall out of the CPU's cache, and smaller ones spend their time in Python
MIN_VALUES_PER_THREAD = 200_000  # with fewer, handing the GIL back and forth costs more than a thread gains
_INPUT_NAMES = ("encoder_cat", "encoder_cont", "encoder_lengths", "decoder_cat", "decoder_cont")
RecordedPiece = tuple[slice, Tape, Value]  # the piece's windows in the batch, its tape, and its output


def _expose_members(tft: Any) -> None:
    """Put each module's parameters and submodules into its `__dict__`, where Python finds them at once.

    `nn.Module.__getattr__` is slow enough to take a twentieth of a step. The forward pass never replaces a member.
    """
    for module in tft.modules() if isinstance(tft, nn.Module) else ():
        vars(module).update(module.named_parameters(recurse=False))
        vars(module).update(module.named_children())


class TunedTFT:
    """Runs a stock TFT on the compiled kernels, in place of its own forward pass.

    It moves the module's parameters into the flat `parameters`, which are the ones to train. A batch is cut into
    pieces. Each thread works on a fixed set of them, and has a gradient of its own.
    """

    def __init__(self, tft: Any, threads: int) -> None:
        self.tft = tft
        self.parameters = FlatParameters(tft)
        _expose_members(tft)
        self.threads = threads
        self._weights = self.parameters.views(self.parameters.whole)
        self._gradients = torch.zeros(threads, len(self.parameters.whole))  # [thread, parameter]
        self._gradient_views = [self.parameters.views(gradient) for gradient in self._gradients]
        self._pool = ThreadPoolExecutor(threads)

    def __call__(self, inputs: dict[str, Tensor]) -> Tensor:
        """Compute the normalised quantiles, [window, horizon, quantile], from the stock model's inputs."""
        arrays = {name: inputs[name].numpy() for name in _INPUT_NAMES}
        if torch.is_grad_enabled():
            return _AutogradFunction.apply(self.parameters.whole, self, arrays)
        quantiles, _ = self.forward(arrays, record=False)
        return quantiles

    def forward(self, inputs: dict[str, np.ndarray], record: bool) -> tuple[Tensor, list[list[RecordedPiece]]]:
        """Compute the quantiles outside autograd. Also return each thread's pieces, for `backward` if `record`."""
        windows, horizon, _ = inputs["decoder_cont"].shape
        history = inputs["encoder_cont"].shape[1]
        hidden_values = windows * (history + horizon) * self.tft.hparams.hidden_size
        threads = min(max(hidden_values // MIN_VALUES_PER_THREAD, 1), self.threads)
        tiles_per_thread = -(-windows // (threads * LANES))
        piece_windows = min(tiles_per_thread * LANES, _MAX_PIECE_WINDOWS)
        dropout_seed = int(torch.randint(2**62, ())) if self.tft.training else None
        quantiles = np.empty((windows, horizon, self.tft.hparams.output_size), np.float32)
        recorded: list[list[RecordedPiece]] = [[] for _ in range(threads)]

        def work(thread: int) -> None:
            gradients = self._gradient_views[thread] if record else None
            for start in range(thread * piece_windows, windows, threads * piece_windows):
                piece = slice(start, start + piece_windows)
                piece_seed = None if dropout_seed is None else dropout_seed + start
                piece_inputs = {name: values[piece] for name, values in inputs.items()}
                tape = Tape(self._weights, gradients, piece_seed)
                output = ForwardPass(self.tft, tape, piece_inputs).run()
                quantiles[piece] = by_window(output.data, len(quantiles[piece]))
                recorded[thread].append((piece, tape, output))

        self._run_on_threads(threads, work)
        return torch.from_numpy(quantiles), recorded

    def backward(self, recorded: list[list[RecordedPiece]], gradient: np.ndarray) -> Tensor:
        """Turn the gradient of the quantiles, [window, horizon, quantile], into that of the flat parameters."""

        def work(thread: int) -> None:
            self._gradients[thread].zero_()
            for piece, tape, output in reversed(recorded[thread]):
                output.add_gradient(in_lanes(gradient[piece]))
                tape.backward()

        threads = len(recorded)
        self._run_on_threads(threads, work)
        return self._gradients[:threads].sum(dim=0)

    def _run_on_threads(self, threads: int, work: Callable[[int], None]) -> None:
        """Call `work` with each thread's number, and wait for all. The calling thread is number 0."""
        others = self._pool.map(work, range(1, threads))
        work(0)
        list(others)


class _AutogradFunction(torch.autograd.Function):
    """Connects `TunedTFT` to autograd. The flat parameters are an argument only so that they get the gradient."""

    @staticmethod
    def forward(context: Any, _parameters: Tensor, tuned: TunedTFT, inputs: dict[str, np.ndarray]) -> Tensor:
        quantiles, context.recorded = tuned.forward(inputs, record=True)
        context.tuned = tuned
        return quantiles

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        recorded = vars(context).pop("recorded")  # a tape can run backward only once
        return context.tuned.backward(recorded, gradient.numpy()), None, None
