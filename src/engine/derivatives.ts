// The derivative of a text's loss along a change in the weights, ⟨∇L, Δ⟩, split by tensor and then by document, head,
// neuron or token. One backward sweep gives all of it, in the memory of one stage.
import {
  awaitedLater,
  type Backend,
  type Budget,
  collect,
  type DeviceBuffer,
  loadAll,
  type Span,
  spansOf,
} from "../backend/backend.js";
import type { Tensor } from "../checkpoint/tensor.js";
import type { Program } from "../graph/graph.js";
import type { Architecture } from "../model/architecture.js";
import { tensorOf, type Weights } from "../model/model.js";
import { cached, range, sum } from "../support/lists.js";
import { requireAgreement } from "./agreement.js";
import { type BackwardOptions, backward, type Document, savesProducts } from "./backward.js";
import { blockRowsFor, type Cost, headFlops, mostInALayer, PROCESS_BYTES, sharedWidth, workBytes } from "./cost.js";
import { embed, type Lookup } from "./embed.js";
import type { RunContext } from "./forward.js";
import type { GradientSink, OpenWeights, WantedWeight } from "./gradient-sinks.js";
import { stagesOf } from "./stages.js";

/** Making a stage's weights and their change costs as much as about 200 rows do, so more would gain little. */
const BLOCKS_IN_A_CHUNK = 2;
/** Whose logits are held at once. The head is made anew for each such span. */
const MOST_LOSS_ROWS = 4096;
/** Products that are saved need not be worked out again. They get this much at most, whatever the model's depth. */
const MOST_SAVED_BYTES = 384 * 2 ** 20;

const ROW_PRODUCTS: Program = {
  key: "row products",
  build: (graph) =>
    graph.output(
      "derivatives",
      graph.reduce("ReduceSum", graph.multiply(graph.input("left"), graph.input("right")), 1),
    ),
};

export type UnweightedDocument = Omit<Document, "weight">;

/** In nats, by tensor. A tied head counts for the embeddings. */
export interface DirectionalDerivatives {
  /** By document: its loss. */
  nats: number[];
  byDocument: Map<string, Float64Array>;
  /** Along the axis on which a tensor holds its heads, neurons, experts or tokens. Only for those that have one. */
  alongAxis: Map<string, Float64Array>;
}

/** `change` holds a tensor for each one of the model that moves. */
export async function derivativesOf(
  model: Weights,
  change: ReadonlyMap<string, Tensor>,
  documents: readonly UnweightedDocument[],
  context: RunContext,
): Promise<DirectionalDerivatives> {
  const { backend } = context;
  await requireAgreement(model, backend, "backward");
  const byDocument = new Map([...change.keys()].map((name) => [name, new Float64Array(documents.length)]));
  const derivatives: DirectionalDerivatives = { nats: [], byDocument, alongAxis: new Map() };
  const chunkRows = context.chunkRows ?? chunkRowsFor(model.architecture, backend.budget);
  for (const chunk of chunksOf(documents, chunkRows)) {
    const owners = chunk.flatMap((document) => range(documents[document].ids.length - 1).map(() => document));
    const sink = new DerivativeSink(change, owners, derivatives, backend);
    const weighted = chunk.map((document) => ({ ...documents[document], weight: 1 }));
    const lossRows = Math.min(backend.budget.blockRows, MOST_LOSS_ROWS);
    const { saving } = savingFor(model.architecture, owners.length, backend.budget);
    // Blocks of one size share their programs.
    const most = context.blockRows ?? blockRowsFor(model.architecture, backend.budget);
    const blockRows = Math.min(most, Math.ceil(owners.length / Math.ceil(owners.length / most)) + longestOf(weighted));
    derivatives.nats.push(
      ...(await backward(model, weighted, { ...context, blockRows }, sink, { lossRows, ...saving })),
    );
    await Promise.all(sink.arrivals);
  }
  return derivatives;
}

/** Indices of consecutive documents, in chunks of about equal size. */
function chunksOf(documents: readonly UnweightedDocument[], mostRows: number): number[][] {
  const total = rowCount(documents);
  const even = total / Math.ceil(total / mostRows);
  const chunks: number[][] = [];
  let rows = Infinity;
  for (const [index, { ids }] of documents.entries()) {
    if (rows >= even) {
      chunks.push([]);
      rows = 0;
    }
    chunks[chunks.length - 1].push(index);
    rows += ids.length - 1;
  }
  return chunks;
}

function rowCount(documents: readonly UnweightedDocument[]): number {
  return sum(documents.map(({ ids }) => ids.length - 1));
}

function longestOf(documents: readonly UnweightedDocument[]): number {
  return documents.reduce((most, { ids }) => Math.max(most, ids.length), 0);
}

/** Two stages' weights with one's change, and a block's values and logits. */
function fixedBytes(architecture: Architecture, blockRows: number): number {
  const layer = mostInALayer(
    architecture,
    ({ heldParameters, cost }) => 2 * heldParameters + 2 * blockRows * cost.workWidth,
  );
  return PROCESS_BYTES + 4 * (layer + Math.min(blockRows, MOST_LOSS_ROWS) * architecture.vocabularySize);
}

/** Each stage's saved input, the residual stream, two gradients, and the shared activations with theirs. */
function rowBytes(architecture: Architecture): number {
  return 4 * (architecture.hiddenSize * (stagesOf(architecture).length + 3) + 2 * sharedWidth(architecture));
}

function chunkRowsFor(architecture: Architecture, budget: Budget): number {
  const blockRows = blockRowsFor(architecture, budget);
  const room = workBytes(budget) - fixedBytes(architecture, blockRows);
  return Math.max(256, Math.min(BLOCKS_IN_A_CHUNK * blockRows, Math.floor(room / 2 / rowBytes(architecture))));
}

/**
 * All stages save their products if those fit. Otherwise the top FFNs do, since a second form of a mixer's program takes
 * about as long to prepare as it would spare.
 */
function savingFor(
  architecture: Architecture,
  rows: number,
  budget: Budget,
): { saving: BackwardOptions; bytes: number } {
  const held =
    fixedBytes(architecture, Math.min(rows, blockRowsFor(architecture, budget))) + rows * rowBytes(architecture);
  const room = Math.min(MOST_SAVED_BYTES, (workBytes(budget) - held) / 2);
  const ofFfns = range(architecture.layers.length).map((layer) => ({ firstSavingLayer: layer, savesOnlyFfns: true }));
  for (const saving of [{ firstSavingLayer: 0 }, ...ofFfns]) {
    const widths = stagesOf(architecture).map((stage) => (savesProducts(stage, saving) ? stage.cost.savedWidth : 0));
    if (4 * rows * sum(widths) <= room) return { saving, bytes: 4 * rows * sum(widths) };
  }
  return { saving: {}, bytes: 0 };
}

/** Of one call, in the units by which its progress advances. */
export function derivativesCost(
  architecture: Architecture,
  documents: readonly UnweightedDocument[],
  budget: Budget,
): Cost {
  const rows = rowCount(documents);
  const longest = longestOf(documents);
  const chunkRows = Math.min(rows, chunkRowsFor(architecture, budget));
  const bytesFor = (own: number): number =>
    fixedBytes(architecture, Math.min(own, Math.max(longest, blockRowsFor(architecture, budget)))) +
    own * rowBytes(architecture);
  return {
    flops: 3 * rows * (headFlops(architecture) + sum(stagesOf(architecture).map(({ cost }) => cost.flops))),
    chunks: Math.ceil(rows / chunkRows),
    bytes: bytesFor(Math.max(chunkRows, longest)) + savingFor(architecture, chunkRows, budget).bytes,
    leastBytes: bytesFor(longest),
  };
}

class DerivativeSink implements GradientSink {
  readonly names: ReadonlySet<string>;
  /** Results are added as they come back, so that the device need not wait. */
  readonly arrivals: Promise<void>[] = [];

  /** `owners` gives the document of each row. */
  constructor(
    private readonly change: ReadonlyMap<string, Tensor>,
    private readonly owners: readonly number[],
    private readonly derivatives: DirectionalDerivatives,
    private readonly backend: Backend,
  ) {
    this.names = new Set(change.keys());
  }

  formOf(weights: readonly WantedWeight[]): ReturnType<GradientSink["formOf"]> {
    return { summed: [], directional: weights.map(({ localName, axis }) => [localName, axis]) };
  }

  async open(weights: readonly WantedWeight[]): Promise<OpenWeights> {
    const { backend } = this;
    const changes = weights.map(({ name, localName, rows }) => ({
      localName: `direction of ${localName}`,
      tensor: tensorOf({ tensors: this.change }, name),
      rows,
    }));
    const inputs = await loadAll(backend, changes);
    const add = (block: Span | Int32Array, values: Record<string, Float32Array>): void => {
      for (const { name, localName, shape, axis, rows } of weights) {
        this.addByRow(name, block, values[`row derivatives of ${localName}`]);
        if (axis === null) continue;
        const totals = this.alongAxis(name, shape[axis]).subarray(rows?.start);
        for (const [index, derivative] of values[`axis derivatives of ${localName}`].entries())
          totals[index] += derivative;
      }
    };
    return {
      inputs,
      into: {},
      take: (block, outputs) => {
        this.arrivals.push(awaitedLater(collect(backend, outputs).then((values) => add(block, values))));
      },
      close: async () => backend.free(...Object.values(inputs)),
    };
  }

  async takeLookup(table: Lookup, gradient: DeviceBuffer): Promise<void> {
    const { backend } = this;
    const tensor = tensorOf({ tensors: this.change }, table.name);
    const totals = this.alongAxis(table.name, tensor.shape[0]);
    for (const block of spansOf(this.owners.length, backend.budget.blockRows)) {
      const indices = table.indices.subarray(block.start, block.end);
      const left = backend.zeros([indices.length, tensor.shape[1]]);
      await embed([{ ...table, tensor, indices }], left, backend);
      const outputs = await backend.run(ROW_PRODUCTS, { left, right: backend.view(gradient, block) });
      backend.free(left);
      const { derivatives } = await collect(backend, outputs);
      this.addByRow(table.name, block, derivatives);
      for (const [row, index] of indices.entries()) totals[index] += derivatives[row];
    }
  }

  /** A norm over each head gives several values for a row. */
  private addByRow(name: string, rows: Span | Int32Array, values: Float32Array): void {
    const totals = this.derivatives.byDocument.get(name) as Float64Array;
    const owners = "start" in rows ? this.owners.slice(rows.start, rows.end) : rows.map((row) => this.owners[row]);
    const perRow = values.length / owners.length;
    for (let index = 0; index < values.length; index++) totals[owners[Math.floor(index / perRow)]] += values[index];
  }

  private alongAxis(name: string, size: number): Float64Array {
    return cached(this.derivatives.alongAxis, name, () => new Float64Array(size));
  }
}
