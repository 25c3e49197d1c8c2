"""The stock TFT's function in fewer torch operations, for GPUs and mixed precision.

Attention is one fused call for all heads, histories of full length are not packed, and nothing is kept for plots.
"""

from typing import Any

import torch
from torch import Tensor, nn


def fused_forward(tft: Any, inputs: dict[str, Tensor]) -> Tensor:
    history, lengths_here = inputs["encoder_cont"].shape[1], inputs["encoder_lengths"].cpu()
    past, future = (_variables(tft, inputs[f"{part}_cat"], inputs[f"{part}_cont"]) for part in ("encoder", "decoder"))
    static = inputs["encoder_cont"].new_zeros(len(lengths_here), tft.hparams.hidden_size)
    if tft.static_variables:
        static, _ = tft.static_variable_selection({name: past[name][:, 0] for name in tft.static_variables})
    context = tft.static_context_variable_selection(static)[:, None]
    selected_past, _ = tft.encoder_variable_selection(past, context)
    selected_future, _ = tft.decoder_variable_selection(future, context)
    selected_future = selected_future.expand(-1, inputs["decoder_cont"].shape[1], -1)  # one step, without inputs

    state = tuple(
        network(static).expand(tft.hparams.lstm_layers, -1, -1).contiguous()
        for network in (tft.static_context_initial_hidden_lstm, tft.static_context_initial_cell_lstm)
    )
    all_full = int(lengths_here.min()) == history
    encoded, state = tft.lstm_encoder(selected_past, state, None if all_full else lengths_here, enforce_sorted=False)
    decoded, _ = tft.lstm_decoder(selected_future, state)
    encoded = tft.post_lstm_add_norm_encoder(tft.post_lstm_gate_encoder(encoded), selected_past)
    decoded = tft.post_lstm_add_norm_decoder(tft.post_lstm_gate_decoder(decoded), selected_future)

    context = tft.static_context_enrichment(static)[:, None]
    enriched = tft.static_enrichment(torch.cat([encoded, decoded], dim=1), context)
    attended = _attention(
        tft.multihead_attn, enriched, history, inputs["encoder_lengths"], tft.hparams.causal_attention
    )
    output = tft.pos_wise_ff(tft.post_attn_gate_norm(attended, enriched[:, history:]))
    return tft.output_layer(tft.pre_output_gate_norm(output, decoded))


def _variables(tft: Any, codes: Tensor, reals: Tensor) -> dict[str, Tensor]:
    return tft.input_embeddings(codes) | dict(zip(tft.hparams.x_reals, reals.split(1, dim=-1), strict=True))


def _attention(layer: Any, steps: Tensor, history: int, lengths: Tensor, causal: bool) -> Tensor:
    def by_head(layers: Any, x: Tensor) -> Tensor:
        weight, bias = (torch.cat([getattr(each, name) for each in layers]) for name in ("weight", "bias"))
        return nn.functional.linear(x, weight, bias).unflatten(-1, (layer.n_head, -1)).transpose(1, 2)

    step = torch.arange(steps.shape[1], device=steps.device)
    seen = ((step < lengths[:, None]) | (step >= history))[:, None, None]
    if causal:
        seen = seen & (step < step[history:, None])
    values = layer.v_layer(steps)[:, None].expand(-1, layer.n_head, -1, -1)
    heads = nn.functional.scaled_dot_product_attention(
        by_head(layer.q_layers, steps[:, history:]), by_head(layer.k_layers, steps), values, seen
    )
    return layer.dropout(layer.w_h(layer.dropout(heads).mean(dim=1)))
