// The lookup of tokens and learned positions. Its gradient touches few rows, so it is added in place, not by a graph.
import { embeddingSlots } from "../../model/layout.js";
import type { Model } from "../../model/model.js";
import { addInto } from "./arrays.js";
import { type Parameter, type Parameters, parameterOf } from "./parameters.js";

/** In the other families, transformers gives the padding token's row no gradient from the lookup. */
const TYPES_THAT_LEARN_PADDING = ["gpt2", "gpt_neox"];

export class Embedder {
  readonly isTrained: boolean;
  private readonly tokens: Parameter;
  private readonly positions: Parameter | undefined;
  private readonly width: number;
  private readonly scale: number;
  private readonly padding: unknown;

  /** `length` is the rows of one window. */
  constructor(
    { architecture, config }: Model,
    parameters: Parameters,
    private readonly length: number,
  ) {
    const tables = embeddingSlots(architecture).map((slot) => parameterOf(parameters, slot.name));
    [this.tokens, this.positions] = tables;
    this.isTrained = tables.some((table) => table.gradient);
    this.width = architecture.hiddenSize;
    this.scale = architecture.family.scalesEmbeddings ? Math.fround(Math.sqrt(this.width)) : 1;
    this.padding = TYPES_THAT_LEARN_PADDING.includes(architecture.modelType) ? null : config.pad_token_id;
  }

  /** [T] -> [T, D] */
  forward(ids: Int32Array): Float32Array {
    const hidden = new Float32Array(ids.length * this.width);
    ids.forEach((id, row) => {
      addInto(this.row(hidden, row), this.row(this.tokens.values, id), this.scale);
      if (this.positions) addInto(this.row(hidden, row), this.row(this.positions.values, row % this.length));
    });
    return hidden;
  }

  backward(ids: Int32Array, gradient: Float32Array): void {
    const [tokens, positions] = [this.tokens.gradient, this.positions?.gradient];
    ids.forEach((id, row) => {
      if (tokens && id !== this.padding) addInto(this.row(tokens, id), this.row(gradient, row), this.scale);
      if (positions) addInto(this.row(positions, row % this.length), this.row(gradient, row));
    });
  }

  private row(matrix: Float32Array, row: number): Float32Array {
    return matrix.subarray(row * this.width, (row + 1) * this.width);
  }
}
