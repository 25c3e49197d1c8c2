"""`TemporalFusionTransformer.forward` on a tape. The stock module gives the structure and the parameters."""

from typing import Any

import numpy as np
from torch import Tensor

from raypipe.models.tft.tuned.tape import Tape, Value, zero_rows
from raypipe.models.tft.tuned.vectors import LANES, Rows


def in_lanes(values: np.ndarray) -> np.ndarray:
    """From [window, step, channel] to rows. Zeros fill the last tile."""
    windows, steps, channels = values.shape
    tiles = -(-windows // LANES)
    if missing := tiles * LANES - windows:
        values = np.concatenate([values, np.zeros((missing, steps, channels), values.dtype)])
    by_step = values.reshape(tiles, LANES, steps, channels).transpose(2, 0, 3, 1).copy()
    return by_step.reshape(steps * tiles, channels, LANES)


def by_window(rows: Rows, windows: int) -> np.ndarray:
    tiles = -(-windows // LANES)
    by_tile = rows.reshape(-1, tiles, rows.shape[1], LANES).transpose(1, 3, 0, 2)
    return by_tile.reshape(tiles * LANES, -1, rows.shape[1])[:windows]


class Forward:
    def __init__(self, tft: Any, tape: Tape, inputs: dict[str, np.ndarray]) -> None:
        self.tft, self.settings, self.tape, self.inputs = tft, tft.hparams, tape, inputs
        self.lengths = np.maximum(in_lanes(inputs["encoder_lengths"].astype(np.float32)[:, None, None]), 1)

    def quantiles(self) -> Value:
        tft, tape, tiles = self.tft, self.tape, len(self.lengths)
        past, future = (
            (in_lanes(self.inputs[f"{part}_cat"]), in_lanes(self.inputs[f"{part}_cont"]))
            for part in ("encoder", "decoder")
        )
        static = self._selected(tft.static_variable_selection, past[0][:tiles], past[1][:tiles], None)
        context = self._grn(tft.static_context_variable_selection, static)
        history = self._selected(tft.encoder_variable_selection, *past, context)
        horizon = self._selected(tft.decoder_variable_selection, *future, context)

        hidden, cell = (
            self._grn(network, static)
            for network in (tft.static_context_initial_hidden_lstm, tft.static_context_initial_cell_lstm)
        )
        states = [(hidden, cell)] * self.settings.lstm_layers
        encoded = self._lstm(tft.lstm_encoder, history, states, self.lengths)
        decoded = self._lstm(tft.lstm_decoder, horizon, states, np.full_like(self.lengths, np.inf))
        encoded = self._gated(tft.post_lstm_gate_encoder, tft.post_lstm_add_norm_encoder, encoded, history)
        decoded = self._gated(tft.post_lstm_gate_decoder, tft.post_lstm_add_norm_decoder, decoded, horizon)

        context = self._grn(tft.static_context_enrichment, static)
        enriched = self._grn(tft.static_enrichment, tape.join([encoded, decoded], axis=0), context)
        asking = tape.rows(enriched, slice(len(encoded.data), None))
        output = self._attention(tft.multihead_attn, asking, enriched)
        output = self._gated(tft.post_attn_gate_norm.glu, tft.post_attn_gate_norm.add_norm, output, asking)
        output = self._grn(tft.pos_wise_ff, output)
        output = self._gated(tft.pre_output_gate_norm.glu, tft.pre_output_gate_norm.add_norm, output, decoded)
        return self._linear(tft.output_layer, output)

    def _linear(self, layer: Any, x: Value, base: Value | None = None) -> Value:
        return self.tape.linear(x, layer.weight, layer.bias, base)

    def _gated(self, glu: Any, add_norm: Any, x: Value, skip: Value, spare: bool = False) -> Value:
        """A `spare` x may be overwritten."""
        x = self.tape.dropout(x, glu.dropout.p if glu.dropout else 0, in_place=spare)
        return self.tape.gate_add_norm(self._linear(glu.fc, x), skip, add_norm.norm)

    def _resampled(self, layer: Any, x: Value) -> Value:
        return self.tape.resample_norm(x, layer.mask, layer.norm)

    def _grn(self, grn: Any, x: Value, context: Value | None = None) -> Value:
        inner = self.tape.elu_in_place(self._linear(grn.fc1, x, context and self._linear(grn.context, context)))
        skip = x if grn.input_size == grn.output_size else self._resampled(grn.resample_norm, x)
        return self._gated(grn.gate_norm.glu, grn.gate_norm.add_norm, self._linear(grn.fc2, inner), skip, spare=True)

    def _selected(self, selection: Any, codes: np.ndarray, reals: Rows, context: Value | None) -> Value:
        def embedded(name: str) -> Value:
            if name in selection.prescalers:
                column = self.settings.x_reals.index(name)
                return self._linear(selection.prescalers[name], Value(reals[:, column : column + 1]))
            table: Tensor = self.tft.input_embeddings[name].weight
            return self.tape.embed(codes[:, self.settings.x_categoricals.index(name)], table)

        def encoded(name: str) -> Value:
            network = selection.single_variable_grns[name]
            return (self._grn if hasattr(network, "fc1") else self._resampled)(network, variables[name])

        variables = {name: embedded(name) for name in selection.input_sizes}
        if not variables:
            return Value(zero_rows(len(reals), self.settings.hidden_size))
        if len(variables) == 1:
            return encoded(*variables)
        scores = self._grn(selection.flattened_grn, self.tape.join(list(variables.values()), axis=1), context)
        return self.tape.select(scores, map(encoded, variables))

    def _lstm(self, lstm: Any, x: Value, states: list[tuple[Value, Value]], lengths: Rows) -> Value:
        """It moves `states` on."""
        for layer, (input_weight, hidden_weight, input_bias, hidden_bias) in enumerate(lstm.all_weights):
            gates = self.tape.linear(self.tape.dropout(x, lstm.dropout if layer else 0), input_weight, input_bias)
            x, states[layer] = self.tape.lstm(gates, hidden_weight, hidden_bias, states[layer], lengths)
        return x

    def _attention(self, layer: Any, asking: Value, steps: Value) -> Value:
        tape, rate, heads = self.tape, layer.dropout.p, []
        values = self._linear(layer.v_layer, steps)
        for to_query, to_key in zip(layer.q_layers, layer.k_layers, strict=True):
            query, key = self._linear(to_query, asking), self._linear(to_key, steps)
            heads.append(
                tape.dropout(tape.attend(query, key, values, self.lengths, self.settings.causal_attention), rate)
            )
        return tape.dropout(self._linear(layer.w_h, tape.mean(heads)), rate, in_place=True)
