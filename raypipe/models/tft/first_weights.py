"""The initial weights of a new TFT.

They start it close to a forecast from the target's own history, which it would learn slowly from the stock weights.
"""

import torch
from pytorch_forecasting import TemporalFusionTransformer

_NOISY_WEIGHT_FACTOR = 0.1  # shrinks weights that would only add noise at first
_SCORE_SPREAD_FACTOR = 0.3  # brings the variables' selection scores closer together
_TARGET_SCORE_BONUS = 2.0  # the target begins with about 7 times the selection weight of another variable
_QUANTILE_SPREAD = 0.7  # the first quantiles are those of a normal distribution with this share of the deviation


@torch.no_grad()
def set_first_weights(tft: TemporalFusionTransformer, targets: list[str], seasons: list[str]) -> None:
    """Adjust the stock model's random weights in place. `targets` and `seasons` are names of its variables."""
    for name in tft.hparams.static_categoricals:
        tft.input_embeddings.embeddings[name].weight *= _NOISY_WEIGHT_FACTOR
    tft.output_layer.weight *= _NOISY_WEIGHT_FACTOR
    normal_quantiles = torch.special.ndtri(torch.tensor(tft.loss.quantiles))
    tft.output_layer.bias.zero_()  # the outputs that follow the quantiles
    tft.output_layer.bias.view(len(targets), -1)[:, : len(normal_quantiles)] = _QUANTILE_SPREAD * normal_quantiles

    for selection in (tft.static_variable_selection, tft.encoder_variable_selection, tft.decoder_variable_selection):
        if selection.num_inputs > 1:
            score_norm = selection.flattened_grn.gate_norm.add_norm.norm
            score_norm.weight *= _SCORE_SPREAD_FACTOR
            if selection is tft.encoder_variable_selection:
                for name in targets:
                    score_norm.bias[list(selection.input_sizes).index(name)] += _TARGET_SCORE_BONUS
            if selection is tft.decoder_variable_selection:
                for name in seasons:
                    score_norm.bias[list(selection.input_sizes).index(name)] += _TARGET_SCORE_BONUS / len(seasons)

    # Let the LSTM cells remember for spans from 1 step to half the history (Tallec and Ollivier, 2018).
    size = tft.hparams.hidden_size
    log_spans = torch.linspace(1, max(tft.hparams.max_encoder_length / 2, 1), size).log()  # [hidden]
    for lstm in (tft.lstm_encoder, tft.lstm_decoder):
        lstm.bias_ih_l0[:size] -= log_spans  # the input gates
        lstm.bias_ih_l0[size : 2 * size] += log_spans  # the forget gates
