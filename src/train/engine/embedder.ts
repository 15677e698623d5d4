// The lookup of tokens and learned positions. Its gradient touches few rows, so it is added in place, not by a graph.
import { embed, embeddingScale } from "../../model/embed.js";
import { embeddingSlots } from "../../model/layout.js";
import type { Model } from "../../model/model.js";
import { paddingRowOf } from "../padding.js";
import { modelInMemory, type Parameters, parameterOf } from "./parameters.js";

export class Embedder {
  readonly isTrained: boolean;
  private readonly model: Model;
  /** Of the tokens' table, then of the positions' if there is one. */
  private readonly gradients: (Float32Array | null)[];

  /** `length` is the rows of one window. */
  constructor(
    model: Model,
    parameters: Parameters,
    private readonly length: number,
  ) {
    this.model = modelInMemory(model, parameters, parameters.keys());
    this.gradients = embeddingSlots(model.architecture).map((slot) => parameterOf(parameters, slot.name).gradient);
    this.isTrained = this.gradients.some((gradient) => gradient !== null);
  }

  /** [T] -> [T, D] */
  async forward(ids: Int32Array): Promise<Float32Array> {
    const hidden = new Float32Array(ids.length * this.model.architecture.hiddenSize);
    const positions = ids.map((_id, row) => row % this.length);
    await embed(this.model, ids, positions, hidden);
    return hidden;
  }

  backward(ids: Int32Array, gradient: Float32Array): void {
    const { architecture } = this.model;
    const width = architecture.hiddenSize;
    const padding = paddingRowOf(this.model);
    const addRow = (table: Float32Array, to: number, from: number, scale: number): void => {
      for (let column = 0; column < width; column++)
        table[to * width + column] += scale * gradient[from * width + column];
    };
    const [tokens, positions] = this.gradients;
    ids.forEach((id, row) => {
      if (tokens && id !== padding) addRow(tokens, id, row, embeddingScale(architecture));
      if (positions) addRow(positions, row % this.length, row, 1);
    });
  }
}
