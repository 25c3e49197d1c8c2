"""Where a new TFT starts: close to a forecast from the target's own history, which the stock weights learn slowly."""

import torch
from pytorch_forecasting import TemporalFusionTransformer

_QUIET = 0.1  # of the stock size, for weights that would only add noise at first
_EVEN = 0.3  # of the stock spread of the variables' scores
_TARGETS_LEAD = 2.0  # in score, so it begins with about 7 times another variable's weight
_SPREAD = 0.7  # of the first quantiles, in deviations of the target


@torch.no_grad()
def set_first_weights(tft: TemporalFusionTransformer, target: str) -> None:
    for name in tft.hparams.static_categoricals:
        tft.input_embeddings.embeddings[name].weight *= _QUIET
    tft.output_layer.weight *= _QUIET
    tft.output_layer.bias.copy_(_SPREAD * torch.special.ndtri(torch.tensor(tft.loss.quantiles)))

    for selection in (tft.static_variable_selection, tft.encoder_variable_selection, tft.decoder_variable_selection):
        if selection.num_inputs > 1:
            scores = selection.flattened_grn.gate_norm.add_norm.norm
            scores.weight *= _EVEN
            if selection is tft.encoder_variable_selection:
                scores.bias[list(selection.input_sizes).index(target)] += _TARGETS_LEAD

    # The cells remember from 1 step to half the history (Tallec and Ollivier, 2018).
    size = tft.hparams.hidden_size
    spans = torch.linspace(1, max(tft.hparams.max_encoder_length / 2, 1), size).log()
    for lstm in (tft.lstm_encoder, tft.lstm_decoder):
        lstm.bias_ih_l0[:size] -= spans  # the input gates
        lstm.bias_ih_l0[size : 2 * size] += spans  # the forget gates
