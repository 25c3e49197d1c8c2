"""`TemporalFusionTransformer.forward` on a tape. The stock module, or a `SavedTFT`, gives the structure."""

from typing import Any

import numpy as np
from torch import Tensor

from raypipe.models.tft.tuned.dense import zero_rows
from raypipe.models.tft.tuned.tape import Tape, Value
from raypipe.models.tft.tuned.vectors import LANES, Rows


def in_lanes(values: np.ndarray) -> np.ndarray:
    """Rearrange [window, step, channel] to the kernels' [row, channel, lane]. Zeros fill the last tile."""
    windows, steps, channels = values.shape
    tiles = -(-windows // LANES)
    missing_windows = tiles * LANES - windows
    if missing_windows:
        values = np.concatenate([values, np.zeros((missing_windows, steps, channels), values.dtype)])
    by_step = values.reshape(tiles, LANES, steps, channels).transpose(2, 0, 3, 1).copy()  # [step, tile, channel, lane]
    return by_step.reshape(steps * tiles, channels, LANES)


def by_window(rows: Rows, windows: int) -> np.ndarray:
    """Rearrange the kernels' [row, channel, lane] to [window, step, channel]. This undoes `in_lanes`."""
    tiles = -(-windows // LANES)
    channels = rows.shape[1]
    by_tile = rows.reshape(-1, tiles, channels, LANES).transpose(1, 3, 0, 2)  # [tile, lane, step, channel]
    return by_tile.reshape(tiles * LANES, -1, channels)[:windows]


class ForwardPass:
    """Runs the stock model's layers on a tape, for some windows of a batch.

    Each private method stands for one of the stock model's modules, which is its first argument.
    """

    def __init__(self, tft: Any, tape: Tape, inputs: dict[str, np.ndarray]) -> None:
        self.tft = tft
        self.hparams = tft.hparams
        self.tape = tape
        self.inputs = inputs
        lengths = in_lanes(inputs["encoder_lengths"].astype(np.float32)[:, None, None])  # [tile, 1, lane]
        self.lengths = np.maximum(lengths, 1)  # the lanes that fill the last tile need a step too

    def run(self) -> Value:
        """Compute the normalised quantiles: [row, quantile, lane], for the steps of the horizon."""
        tft = self.tft
        tape = self.tape
        tiles = len(self.lengths)
        past_codes = in_lanes(self.inputs["encoder_cat"])
        past_reals = in_lanes(self.inputs["encoder_cont"])
        future_codes = in_lanes(self.inputs["decoder_cat"])
        future_reals = in_lanes(self.inputs["decoder_cont"])

        # The static variables are read from the first step.
        static = self._select_variables(tft.static_variable_selection, past_codes[:tiles], past_reals[:tiles], None)
        context = self._gated_residual(tft.static_context_variable_selection, static)
        past = self._select_variables(tft.encoder_variable_selection, past_codes, past_reals, context)
        future = self._select_variables(tft.decoder_variable_selection, future_codes, future_reals, context)

        hidden = self._gated_residual(tft.static_context_initial_hidden_lstm, static)
        cell = self._gated_residual(tft.static_context_initial_cell_lstm, static)
        states = [(hidden, cell)] * self.hparams.lstm_layers
        encoded = self._lstm(tft.lstm_encoder, past, states, self.lengths)
        decoded = self._lstm(tft.lstm_decoder, future, states, np.full_like(self.lengths, np.inf))
        encoded = self._gate_add_norm(tft.post_lstm_gate_encoder, tft.post_lstm_add_norm_encoder, encoded, past)
        decoded = self._gate_add_norm(tft.post_lstm_gate_decoder, tft.post_lstm_add_norm_decoder, decoded, future)

        context = self._gated_residual(tft.static_context_enrichment, static)
        enriched = self._gated_residual(tft.static_enrichment, tape.join([encoded, decoded], axis=0), context)
        queries = tape.slice_rows(enriched, slice(len(encoded.data), None))  # the steps of the horizon
        output = self._attention(tft.multihead_attn, queries, enriched)
        output = self._gate_add_norm(tft.post_attn_gate_norm.glu, tft.post_attn_gate_norm.add_norm, output, queries)
        output = self._gated_residual(tft.pos_wise_ff, output)
        output = self._gate_add_norm(tft.pre_output_gate_norm.glu, tft.pre_output_gate_norm.add_norm, output, decoded)
        return self._linear(tft.output_layer, output)

    def _linear(self, layer: Any, x: Value, base: Value | None = None) -> Value:
        return self.tape.linear(x, layer.weight, layer.bias, base)

    def _gate_add_norm(self, glu: Any, add_norm: Any, x: Value, skip: Value, may_overwrite_x: bool = False) -> Value:
        rate = glu.dropout.p if glu.dropout else 0
        x = self.tape.dropout(x, rate, in_place=may_overwrite_x)
        return self.tape.gate_add_norm(self._linear(glu.fc, x), skip, add_norm.norm)

    def _resample_norm(self, layer: Any, x: Value) -> Value:
        return self.tape.resample_norm(x, layer.mask, layer.norm)

    def _gated_residual(self, grn: Any, x: Value, context: Value | None = None) -> Value:
        projected_context = None if context is None else self._linear(grn.context, context)
        hidden = self.tape.elu_in_place(self._linear(grn.fc1, x, projected_context))
        skip = self._resample_norm(grn.resample_norm, x) if hasattr(grn, "resample_norm") else x
        output = self._linear(grn.fc2, hidden)
        return self._gate_add_norm(grn.gate_norm.glu, grn.gate_norm.add_norm, output, skip, may_overwrite_x=True)

    def _select_variables(self, selection: Any, codes: np.ndarray, reals: Rows, context: Value | None) -> Value:
        """Encode each variable, and add them up with learned weights. `codes` and `reals` are [row, variable, lane]."""

        def embed(name: str) -> Value:
            if name in selection.prescalers:  # a real variable
                column = self.hparams.x_reals.index(name)
                return self._linear(selection.prescalers[name], Value(reals[:, column : column + 1], is_constant=True))
            table: Tensor = self.tft.input_embeddings.embeddings[name].weight
            return self.tape.embed(codes[:, self.hparams.x_categoricals.index(name)], table)

        def encode(name: str) -> Value:
            network = selection.single_variable_grns[name]
            if hasattr(network, "fc1"):
                return self._gated_residual(network, embeddings[name])
            return self._resample_norm(network, embeddings[name])

        embeddings = {name: embed(name) for name in selection.input_sizes}
        if not embeddings:
            return Value(zero_rows(len(reals), self.hparams.hidden_size))
        if len(embeddings) == 1:
            (only_name,) = embeddings
            return encode(only_name)
        all_embeddings = self.tape.join(list(embeddings.values()), axis=1)
        scores = self._gated_residual(selection.flattened_grn, all_embeddings, context)
        return self.tape.softmax_weighted_sum(scores, map(encode, embeddings))

    def _lstm(self, lstm: Any, x: Value, states: list[tuple[Value, Value]], lengths: Rows) -> Value:
        """Run all layers of an LSTM. Each layer's hidden and cell state in `states` is replaced by its last one."""
        for layer, (input_weight, hidden_weight, input_bias, hidden_bias) in enumerate(lstm.all_weights):
            rate = lstm.dropout if layer > 0 else 0
            gates = self.tape.linear(self.tape.dropout(x, rate), input_weight, input_bias)
            x, states[layer] = self.tape.lstm(gates, hidden_weight, hidden_bias, states[layer], lengths)
        return x

    def _attention(self, attention: Any, queries: Value, all_steps: Value) -> Value:
        tape = self.tape
        rate = attention.dropout.p
        values = self._linear(attention.v_layer, all_steps)  # all heads share them
        heads = []
        for query_layer, key_layer in zip(attention.q_layers, attention.k_layers, strict=True):
            query = self._linear(query_layer, queries)
            key = self._linear(key_layer, all_steps)
            heads.append(
                tape.dropout(tape.attend(query, key, values, self.lengths, self.hparams.causal_attention), rate)
            )
        return tape.dropout(self._linear(attention.w_h, tape.mean(heads)), rate, in_place=True)
