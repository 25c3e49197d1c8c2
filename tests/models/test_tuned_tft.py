"""The tuned and the fused forward pass against the stock one."""

import copy
from dataclasses import dataclass
from functools import partial
from itertools import product
from unittest import mock

import numba
import numpy as np
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from pytorch_forecasting import QuantileLoss, TemporalFusionTransformer

from raypipe.models.flat import FlatParameters
from raypipe.models.tensors import as_arrays, as_tensors
from raypipe.models.tft.fused import fused_forward
from raypipe.models.tft.tuned import dense, function, products
from raypipe.models.tft.tuned.dense import new_rows
from raypipe.models.tft.tuned.forward import by_window
from raypipe.models.tft.tuned.function import TunedTFT
from raypipe.training.worker.precision import allow_cpu_bfloat16
from raypipe.training.worker.transfer import DeviceTransfer

pytestmark = pytest.mark.filterwarnings("ignore")
CODES = 6


@dataclass
class Case:
    categoricals: tuple = (2, 1, 1)  # static, known and unknown
    reals: tuple = (1, 2, 2)
    hidden: int = 8
    continuous: int = 4
    heads: int = 2
    layers: int = 1
    shared: bool = False
    causal: bool = True
    windows: int = 20
    history: int = 7
    shortest: int = 3
    horizon: int = 3
    dropout: float = 0.0

    def model(self):
        torch.manual_seed(0)
        cats, reals = (
            [[f"{kind}{role}{n}" for n in range(count)] for role, count in enumerate(counts)]
            for kind, counts in (("c", self.categoricals), ("r", self.reals))
        )
        all_cats = [name for names in cats for name in names]
        tft = TemporalFusionTransformer(
            hidden_size=self.hidden,
            hidden_continuous_size=self.continuous,
            attention_head_size=self.heads,
            lstm_layers=self.layers,
            dropout=self.dropout,
            share_single_variable_networks=self.shared,
            causal_attention=self.causal,
            loss=QuantileLoss([0.1, 0.5, 0.9]),
            output_size=3,
            x_categoricals=all_cats,
            static_categoricals=cats[0],
            time_varying_categoricals_encoder=cats[1] + cats[2],
            time_varying_categoricals_decoder=cats[1],
            x_reals=[name for names in reals for name in names],
            static_reals=reals[0],
            time_varying_reals_encoder=reals[1] + reals[2],
            time_varying_reals_decoder=reals[1],
            embedding_sizes={name: (CODES, 1 + 3 * n) for n, name in enumerate(all_cats)},
            embedding_paddings=all_cats,
            output_transformer=lambda output: output["prediction"],
        )
        with torch.no_grad():  # or a mistake with a bias or a mask would hide behind its zeros
            for parameter in tft.parameters():
                parameter += 0.2 * torch.randn_like(parameter)
        return tft

    def inputs(self):
        torch.manual_seed(1)
        lengths = torch.randint(min(self.shortest, self.history), self.history + 1, (self.windows,))
        lengths[0] = self.history
        found = {"encoder_lengths": lengths, "decoder_lengths": torch.full_like(lengths, self.horizon)}
        for part, steps in (("encoder", self.history), ("decoder", self.horizon)):
            found[f"{part}_cat"] = torch.randint(CODES, (self.windows, steps, sum(self.categoricals)))
            found[f"{part}_cont"] = torch.randn(self.windows, steps, sum(self.reals))
        return found | {"target_scale": torch.ones(self.windows, 2)}


counts = st.integers(0, 2)
cases = st.builds(
    Case,
    categoricals=st.tuples(counts, counts, counts),
    reals=st.tuples(counts, counts, st.integers(1, 3)),
    hidden=st.sampled_from([4, 7, 16, 18]),
    continuous=st.sampled_from([1, 4, 9, 16]),
    heads=st.integers(1, 4),
    layers=st.integers(1, 3),
    shared=st.booleans(),
    causal=st.booleans(),
    windows=st.sampled_from([1, 5, 16, 37, 150]),
    history=st.integers(1, 9),
    shortest=st.integers(1, 9),
    horizon=st.integers(1, 4),
)


def output_and_gradients(output, parameters):
    direction = torch.tensor(np.random.default_rng(2).normal(size=output.shape)).to(output)
    return output, torch.autograd.grad(output, parameters, direction, materialize_grads=True)


def on_stock(tft, inputs):
    """In float64, so that only the other side rounds."""
    tft = copy.deepcopy(tft).double()
    inputs = {name: values.double() if values.is_floating_point() else values for name, values in inputs.items()}
    torch.set_default_dtype(torch.float64)  # for the zeros that stand in for absent inputs
    try:
        return output_and_gradients(tft(inputs)["prediction"], list(tft.parameters()))
    finally:
        torch.set_default_dtype(torch.float32)


def on_tuned(tft, inputs, threads=1):
    tuned = TunedTFT(copy.deepcopy(tft), threads)
    with mock.patch.object(function, "MIN_VALUES_PER_THREAD", 1):
        output, (gradient,) = output_and_gradients(tuned(inputs), [tuned.parameters.whole])
    return output, tuned.parameters.split(gradient)


def assert_same(tft, found, expected, rounded=None):
    """A norm of nearly equal values leaves little but rounding, so allow for that of the stock's `rounded` result."""
    torch.testing.assert_close(found[0].cpu().double(), expected[0], rtol=1e-4, atol=1e-4)
    largest = max(float(each.abs().max()) for each in expected[1])
    names = [name for name, _ in tft.named_parameters()]
    for name, ours, exact, theirs in zip(names, found[1], expected[1], (rounded or expected)[1], strict=True):
        allowed = 1e-3 * exact.abs().max() + 2e-5 * largest + 20 * (theirs - exact).abs().max()
        assert (ours.cpu() - exact).abs().max() <= min(allowed, 5e-3 * largest), name


@settings(max_examples=60, phases=[Phase.generate])  # shrinking takes minutes
@given(cases, st.integers(1, 3))
def test_outputs_and_gradients_are_the_stock_ones(case, threads):
    tft, inputs = case.model(), case.inputs()
    expected = on_stock(tft, inputs), output_and_gradients(tft(inputs)["prediction"], list(tft.parameters()))
    assert_same(tft, on_tuned(tft, inputs, threads), *expected)
    assert_same(tft, output_and_gradients(fused_forward(tft, inputs), list(tft.parameters())), *expected)


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]
)
def test_prefetched_batches_give_the_stock_output_in_bfloat16(device):
    tft, transfer = Case().model().to(device), DeviceTransfer(torch.device(device))
    batches = [as_arrays(Case(windows=windows).inputs()) for windows in (20, 21)]
    for prefetched, wanted in product(batches, repeat=2):
        transfer.begin(prefetched)
        with torch.autocast(device, torch.bfloat16), allow_cpu_bfloat16():
            output = fused_forward(tft, transfer.finish(wanted))
        expected = tft(as_tensors(wanted, device))["prediction"]
        assert output.shape == expected.shape and (output - expected).abs().mean() < 0.05 * expected.abs().mean()


@pytest.mark.parametrize("block", [(4, 4, 4, 4, 128), (1, 4, 3, 2, 64)], ids=["AVX-512", "AVX2"])
def test_linear_layers_are_right_with_the_blocks_of_any_processor(block, monkeypatch):
    names = "PRODUCT_ROWS", "PRODUCT_OUTPUTS", "GRADIENT_OUTPUTS", "GRADIENT_INPUTS", "GRADIENT_ROWS"
    for name, size in zip(names, block, strict=True):
        monkeypatch.setattr(products, name, size)
    multiply, add_gradients = (numba.njit(each.py_func) for each in (products.multiply, products.add_weight_gradients))
    random = np.random.default_rng(0)
    for rows, period, outputs, inputs in [(1, 1, 1, 1), (6, 3, 5, 7), (135, 135, 8, 4), (130, 2, 3, 9)]:
        shapes = (rows, inputs, 16), (outputs, inputs), (outputs,), (period, outputs, 16), (rows, outputs, 16)
        x, weight, bias, base, y = (random.normal(size=shape).astype(np.float32) for shape in shapes)
        multiply(x, weight, bias, base, y)
        np.testing.assert_allclose(y, weight @ x + bias[:, None] + np.tile(base, (rows // period, 1, 1)), atol=1e-5)
        expected = weight + np.einsum("rol,ril->oi", y, x, dtype=float), bias + y.sum(axis=(0, 2), dtype=float)
        packed = np.full((inputs + products.GRADIENT_OUTPUTS, products.GRADIENT_ROWS, 16), np.nan, np.float32)
        add_gradients(x, y, weight, bias, packed)
        for found, wanted in zip((weight, bias), expected, strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-3)


def masks_drawn(tft, inputs):
    """The tuned result, and each dropout of its forward pass as its rate and its factors [window, step, channel]."""
    masks, real = {}, dense.dropout

    def recorded(x, rate, seed, y):
        (factors := new_rows(*x.shape[:2])).fill(1)
        real(factors, rate, seed, factors)
        masks[seed] = rate, torch.tensor(by_window(factors, len(inputs["encoder_lengths"])))
        real(x, rate, seed, y)

    with mock.patch.object(dense, "dropout", recorded):
        return on_tuned(tft, inputs), list(masks.values())


def test_given_the_same_masks_the_stock_dropout_gives_the_same():
    case = Case(dropout=0.3, categoricals=(1, 1, 0), reals=(2, 2, 1), continuous=6)
    tft, inputs = case.model(), case.inputs()
    found, masks = masks_drawn(tft, inputs)

    def replayed(x, rate, *_):
        """Masks of one shape are drawn in the stock order."""
        shape = (len(x), 1, x.shape[1]) if x.ndim == 2 else x.shape
        drawn_at, factors = masks.pop(next(n for n, (_, factors) in enumerate(masks) if factors.shape == shape))
        assert drawn_at == rate
        return x * factors.reshape(x.shape)

    with mock.patch("torch.nn.functional.dropout", replayed):
        assert_same(tft, found, on_stock(tft, inputs))
    assert not masks


def test_the_fused_pass_drops_out_as_many_values_at_the_stock_rate():
    tft, inputs, dropped = Case(dropout=0.3).model(), Case().inputs(), []
    for forward in (tft, partial(fused_forward, tft)):
        with mock.patch("torch.nn.functional.dropout", side_effect=lambda x, *_: x) as dropout:
            forward(inputs)
        assert {call.args[1] for call in dropout.call_args_list} == {0.3}
        dropped.append(sum(call.args[0].numel() for call in dropout.call_args_list))
    assert dropped[0] == dropped[1]


def test_dropout_has_its_rate_between_lstm_layers_too_and_follows_torchs_seed():
    one, three = (Case(dropout=0.3, layers=layers, windows=64, history=40) for layers in (1, 3))
    masks = masks_drawn(three.model(), three.inputs())[1]
    assert len(masks) == len(masks_drawn(one.model(), one.inputs())[1]) + 4
    first, second = [factors for _, factors in masks if factors.shape == (64, 40, 8)][:2]
    assert first.unique().tolist() == pytest.approx([0, 1 / 0.7])
    neighbours = [second, *(first.roll(1, axis) for axis in range(3))]
    assert float((first == 0).float().mean()) == pytest.approx(0.3, abs=0.01)
    assert [float((first + each == 0).float().mean()) for each in neighbours] == pytest.approx([0.09] * 4, abs=0.01)

    tuned, inputs, outputs = TunedTFT(one.model(), 2), one.inputs(), []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        outputs.append(tuned(inputs))
    assert torch.equal(outputs[0], outputs[1]) and not torch.allclose(outputs[0], outputs[2])
    with torch.no_grad():
        tuned.tft.eval()
        torch.testing.assert_close(tuned(inputs), tuned.tft(inputs)["prediction"], rtol=1e-4, atol=1e-4)


def test_nan_spreads_and_a_code_out_of_range_is_refused():
    tuned, inputs = TunedTFT(Case().model(), 1), Case().inputs()
    inputs["encoder_cont"][3, 0, -1] = np.nan
    assert tuned(inputs).isnan().any(dim=(1, 2)).nonzero().tolist() == [[3]]
    inputs["decoder_cat"][0, 0, 2] = CODES
    with pytest.raises(IndexError):
        tuned(inputs)


@pytest.mark.parametrize("make", [torch.optim.Adam, lambda parameters: torch.optim.SGD(parameters, 0.1, 0.9)])
def test_flat_parameters_go_on_from_an_optimizer_of_the_parts_and_back(make):
    torch.manual_seed(0)
    plain, x = torch.nn.ModuleList([torch.nn.Linear(1, 1), torch.nn.Linear(3, 2)]), torch.randn(5, 3)
    optimizer = make(plain.parameters())

    def step():
        plain.zero_grad()
        plain[1](x).square().sum().backward()  # the first layer has no gradient, and so no state
        optimizer.step()

    step()
    flat = FlatParameters(twin := copy.deepcopy(plain))
    of_whole = make([flat.whole])
    of_whole.load_state_dict(
        of_whole.state_dict() | {"state": flat.state_of_whole(copy.deepcopy(optimizer.state_dict()["state"]))}
    )
    step()
    flat.whole.grad = torch.cat([torch.zeros(2), *(each.grad.ravel() for each in plain[1].parameters())])
    of_whole.step()
    torch.testing.assert_close(twin.state_dict(), plain.state_dict())
    by_part = flat.state_by_part(of_whole.state_dict()["state"])
    torch.testing.assert_close({number: by_part[number] for number in (2, 3)}, optimizer.state_dict()["state"])


def test_a_checkpoint_without_state_for_some_parts_loads_beside_a_model_on_another_device():
    flat = FlatParameters(torch.nn.Linear(2, 1, device="meta"))
    assert flat.state_of_whole({0: {"exp_avg": torch.ones(1, 2)}})[0]["exp_avg"].tolist() == [1, 1, 0]
