// The backward sweep. Documents go up through the layers, leaving each stage's input behind; then the stages are loaded
// again from the top, one at a time, and their gradients go to a sink. Memory is one stage plus what was saved.

import {
  awaitedLater,
  type Backend,
  type Buffers,
  COPY,
  collect,
  type DeviceBuffer,
  GATHER,
  type Inputs,
  listOf,
  loadInTurn,
  rowsOfWidth,
  type Span,
  spansOf,
  type Wanted,
} from "../backend/backend.js";
import { ANY_SIZE } from "../graph/gradient-rules.js";
import { type Differentiable, differentiate } from "../graph/gradients.js";
import type { Graph, Value } from "../graph/graph.js";
import { type Architecture, longTextLimit } from "../model/architecture.js";
import { embeddingSlots, headName } from "../model/layout.js";
import { headOf, heldName, type Weights } from "../model/model.js";
import { Modules, type SharedActivation } from "../model/sublayers/sublayer.js";
import { InputError } from "../support/errors.js";
import { sum } from "../support/lists.js";
import { Blocks, Rotations, SharedActivations } from "./blocks.js";
import { runStage } from "./composite.js";
import { blockRowsFor, headFlops } from "./cost.js";
import { lookupsOf } from "./embed.js";
import { type RunContext, runLayers } from "./forward.js";
import type { GradientSink, WantedWeight } from "./gradient-sinks.js";
import type { SoftTargets } from "./head.js";
import { type PackedText, packApart } from "./prompt-tree.js";
import { buildWithSeeds, graphKeyOf, type Stage, stageShapes, stagesOf, visitsOf, weightsOf } from "./stages.js";

/** Every token but the first is predicted, so it needs two. Its nats count `weight` times, a positive number. */
export interface Document {
  ids: Int32Array;
  weight: number;
  /** If given, only so many of its last tokens count. */
  scored?: number;
  /** What the scored tokens are replaced by. The document's nats are then its KL divergence from their source. */
  targets?: SoftTargets;
}

/** None of these changes more than the order of sums. */
export interface BackwardOptions {
  /** The layers from this one up also save their products, which spares a quarter of the work. Default: none do. */
  firstSavingLayer?: number;
  /** Of those layers, only the stages that have an FFN do. */
  savesOnlyFfns?: boolean;
  /** Rows whose logits are held at once, and rows of the head in one run. */
  lossRows?: number;
  vocabularyRows?: number;
}

const LOSS_ROWS = 512;

export function savesProducts(stage: Stage, { firstSavingLayer = Infinity, savesOnlyFfns }: BackwardOptions): boolean {
  return (stage.layer ?? -1) >= firstSavingLayer && (stage.hasFfn || !savesOnlyFfns);
}

/** A stage on the way back. */
interface BackwardStage {
  stage: Stage;
  wanted: WantedWeight[];
  programs: Differentiable;
  /** Whether it works out its input's gradient. */
  passesOn: boolean;
  /** Those of its shared inputs that come from a stage or a table that wants the gradient. */
  varyingInputs: Record<string, SharedActivation>;
  input?: DeviceBuffer;
  /** By the first row of a block. */
  products: Map<number, Buffers>;
}

/** The stages from the lowest that holds or lies above a wanted tensor. */
export function stagesGoingBack({ architecture }: Pick<Weights, "architecture">, names: ReadonlySet<string>): Stage[] {
  const stages = stagesOf(architecture);
  if (embeddingSlots(architecture).some(({ name }) => names.has(name))) return stages;
  const lowest = stages.findIndex(({ slots }) => slots.some(({ name }) => names.has(name)));
  return lowest < 0 ? [] : stages.slice(lowest);
}

/**
 * The gradients are those of the weighted sum of the documents' nats. The text has a row for each token but a
 * document's last, in their order. Returns each document's own nats.
 */
export async function backward(
  model: Weights,
  documents: readonly Document[],
  context: RunContext,
  sink: GradientSink,
  options: BackwardOptions = {},
): Promise<number[]> {
  const { backend, progress } = context;
  const { architecture } = model;
  const { lossRows = LOSS_ROWS, vocabularyRows = backend.budget.vocabularyRows } = options;
  // A document's last token predicts nothing, so it is only a target and gets no row.
  const sequences = documents.map(({ ids }) => ids.subarray(0, -1));
  const limit = longTextLimit(architecture);
  if (new Set(sequences.map(({ length }) => length > limit)).size > 1) {
    throw new InputError(
      `${model.name} changes its rotary scaling at ${limit} tokens, and some texts are longer. Pass --window ${limit}.`,
    );
  }
  const { text, spans } = packApart(sequences, context.blockRows ?? blockRowsFor(architecture, backend.budget));
  const shape = [text.tokens.length, architecture.hiddenSize];
  const rotations = new Rotations(backend, 1 + text.positions.reduce((most, position) => Math.max(most, position)));
  const blocks = new Blocks(text, spans, false, rotations, backend);
  const reachesEmbeddings = embeddingSlots(architecture).some(({ name }) => sink.names.has(name));
  const steps = stepsOf(model, sink, reachesEmbeddings, options);

  const targets = targetsOf(documents, text);
  let [gradient, spare] = [backend.zeros(shape), backend.zeros(shape)];
  const nats: Promise<Float32Array>[] = [];
  await runLayers({ models: [model], visits: visitsOf([model]), backend, progress }, blocks, {
    programOf: (stage) => steps.get(stage)?.programs.forward,
    async beforeStage(stage, input) {
      const step = steps.get(stage);
      if (!step) return;
      step.input = (await backend.run(COPY, { values: input })).copy;
      backend.keep(step.input);
    },
    onBlock(_members, stage, { start }, products) {
      for (const buffer of Object.values(products)) backend.keep(buffer);
      steps.get(stage)?.products.set(start, products);
    },
    async onOutput(_members, normed) {
      const { rows, width, tokens, shares, weights } = targets;
      if (rows.length === 0) return;
      // The head sees only the scored rows. Their gradients gather in `spare`, whose next row stays zero for the rest.
      const isWhole = rows.length === shape[0];
      const scored = isWhole ? normed : (await backend.run(GATHER, { values: normed, rows: listOf(rows) })).picked;
      for (const span of spansOf(rows.length, lossRows)) {
        const own = {
          block: rows.subarray(span.start, span.end),
          normed: backend.view(scored, span),
          gradient: steps.size > 0 ? backend.view(isWhole ? gradient : spare, span) : null,
          tokens: tokens.subarray(span.start * width, span.end * width),
          shares: shares.subarray(span.start * width, span.end * width),
          weights: weights.subarray(span.start, span.end),
        };
        nats.push((await backwardThroughHead(model, own, { sink, backend, vocabularyRows })).nats);
        progress.advance((3 * own.block.length * headFlops(architecture) * shape[0]) / rows.length);
      }
      if (isWhole) return;
      const places = new Int32Array(shape[0]).fill(rows.length);
      for (const [place, row] of rows.entries()) places[row] = place;
      await backend.run(GATHER, { values: spare, rows: listOf(places) }, { picked: gradient });
      backend.free(scored);
    },
  });

  const sharedGradients = new SharedActivations(blocks.whole, backend);
  const downwards = [...steps.values()].reverse();
  const wantedBy = ({ stage }: BackwardStage): Wanted[] => weightsOf(model, stage);
  for await (const [step, loaded] of loadInTurn(backend, downwards, wantedBy, spans.length)) {
    const { stage, programs, products } = step;
    const open = await sink.open(step.wanted);
    for (const block of spans) {
      const rowsOf = (buffer: DeviceBuffer | undefined): DeviceBuffer => backend.view(buffer as DeviceBuffer, block);
      const inputs: Inputs = {
        ...loaded,
        ...open.inputs,
        ...products.get(block.start),
        ...(stage.mixes && (await blocks.mixerInputs(block, architecture, stage.layer ?? 0))),
        ...blocks.shared.named(stage.sharedInputs, block),
        ...sharedGradients.named(stage.sharedOutputs, block, "seed of "),
        ...sharedGradients.named(step.varyingInputs, block, "sum of "),
        input: rowsOf(step.input),
        seed: rowsOf(gradient),
      };
      const into = {
        ...open.into,
        ...sharedGradients.named(step.varyingInputs, block, "gradient of "),
        // Not over the seed, which the weights' gradients may still have to read.
        ...(step.passesOn && { "gradient of input": rowsOf(spare) }),
      };
      open.take(block, await runStage(programs.backward, { model, stage, blocks, block, inputs, into, sink }));
      backend.free(...Object.values(products.get(block.start) ?? {}));
      progress.advance(2 * (block.end - block.start) * stage.cost.flops);
    }
    backend.free(step.input as DeviceBuffer);
    [gradient, spare] = [spare, gradient];
    await open.close();
  }
  for (const table of lookupsOf(model, text.tokens, text.positions)) {
    if (sink.names.has(table.name))
      await sink.takeLookup(table, table.sharedAs ? sharedGradients.rowsOf(table.sharedAs) : gradient);
  }
  backend.free(gradient, spare);
  sharedGradients.free();
  blocks.free();
  rotations.free();

  const byRow = (await Promise.all(nats)).flatMap((part) => Array.from(part));
  return targets.spans.map(
    ({ start, end }, at) => sum(byRow.slice(start, end)) - sum(documents[at].targets?.nats ?? []),
  );
}

/** The rows of the text that are scored, and what for. `spans` are each document's places among them. */
function targetsOf(
  documents: readonly Document[],
  text: PackedText,
): Pick<ScoredRows, "tokens" | "shares" | "weights"> & { rows: Int32Array; width: number; spans: Span[] } {
  const count = sum(documents.map(({ ids, scored = ids.length - 1 }) => scored));
  // A next token is a soft target with the whole share. Rows with fewer targets than others fill up with shares of 0.
  const width = documents.reduce((most, { targets }) => Math.max(most, targets?.width ?? 1), 1);
  const [rows, weights] = [new Int32Array(count), new Float32Array(count)];
  const [tokens, shares] = [new Int32Array(count * width), new Float32Array(count * width)];
  let end = 0;
  const spans = text.sequences.map(({ index, lastRow }): Span => {
    const { ids, weight, scored = ids.length - 1, targets } = documents[index];
    const start = end;
    end += scored;
    const own = targets ?? {
      width: 1,
      tokens: ids.slice(ids.length - scored),
      shares: new Float32Array(scored).fill(1),
    };
    if (own.tokens.length !== scored * own.width)
      throw new RangeError("Soft targets must be those of the scored tokens.");
    for (let place = 0; place < own.tokens.length; place++) {
      const cell = (start + Math.floor(place / own.width)) * width + (place % own.width);
      [tokens[cell], shares[cell]] = [own.tokens[place], own.shares[place]];
    }
    for (let place = start; place < end; place++) [rows[place], weights[place]] = [lastRow + 1 - end + place, weight];
    return { start, end };
  });
  return { rows, width, tokens, shares, weights, spans };
}

function stepsOf(
  model: Weights,
  sink: GradientSink,
  reachesEmbeddings: boolean,
  options: BackwardOptions,
): Map<Stage, BackwardStage> {
  const { architecture } = model;
  const stages = stagesGoingBack(model, sink.names);
  const written = new Set(stages.flatMap(({ sharedOutputs }) => Object.values(sharedOutputs).map(({ name }) => name)));
  const steps = stages.map((stage, index): [Stage, BackwardStage] => {
    const wanted = stage.loaded.flatMap(({ name, localName, shape, units }) =>
      sink.names.has(name) ? { name, localName, shape, axis: units[0]?.axis ?? null } : [],
    );
    // The experts' gradients are found on the way to their input's.
    const passesOn = reachesEmbeddings || index > 0 || stage.slots.some(({ ofExperts }) => ofExperts);
    const varyingInputs = Object.fromEntries(
      Object.entries(stage.sharedInputs).filter(([, { name }]) => reachesEmbeddings || written.has(name)),
    );
    const form = sink.formOf(wanted);
    const programs = differentiate({
      key: stage.key,
      shapes: stageShapes(architecture, stage),
      returned: passesOn ? ["input"] : [],
      ...form,
      summed: [...form.summed, ...Object.keys(varyingInputs)],
      savesProducts: savesProducts(stage, options),
      build: (graph) => buildWithSeeds(graph, architecture, stage),
    });
    return [stage, { stage, wanted, programs, passesOn, varyingInputs, products: new Map() }];
  });
  return new Map(steps);
}

// The head's cross-entropy and its gradient, for some rows. The vocabulary goes in slices, twice: the first time
// finds each row's total, and keeps the logits for the second.

interface ScoredRows {
  /** Of the whole text. */
  block: Int32Array;
  /** [T, D], after the final norm. */
  normed: DeviceBuffer;
  /** Its gradient is added here, if it is wanted. */
  gradient: DeviceBuffer | null;
  /** [T, K]: the targets. A scored row's shares add up to 1. */
  tokens: Int32Array;
  shares: Float32Array;
  /** How much each row's nats count in the loss. Not negative. */
  weights: Float32Array;
}

/** Gives each row's nats, which arrive later. */
async function backwardThroughHead(
  model: Weights,
  { block, normed, gradient, tokens, shares, weights }: ScoredRows,
  { sink, backend, vocabularyRows }: { sink: GradientSink; backend: Backend; vocabularyRows: number },
): Promise<{ nats: Promise<Float32Array> }> {
  const { architecture } = model;
  const [head, name] = [headOf(model), heldName(model, headName(architecture))];
  const shape = [ANY_SIZE, architecture.hiddenSize];
  const wanted = sink.names.has(name) ? [{ name, localName: "head", shape: head.shape, axis: 0 }] : [];
  const form = sink.formOf(wanted);
  const programs = differentiate({
    key: `head ${graphKeyOf(architecture)}`,
    shapes: { input: shape, head: shape },
    returned: [],
    ...form,
    summed: [...(gradient ? ["input"] : []), ...form.summed],
    savesProducts: true,
    build: (graph) => buildSlice(graph, architecture),
  });
  const byRow = (values: Float32Array | Int32Array): DeviceBuffer =>
    backend.upload(rowsOfWidth(values, values.length / weights.length));
  const fixed = { input: normed, weights: byRow(weights), logWeights: byRow(weights.map(Math.log)) };
  let carried: Buffers = {
    logTotals: byRow(new Float32Array(weights.length).fill(-1e30)),
    picked: byRow(new Float32Array(weights.length)),
  };
  const slices = [];
  for (const rows of spansOf(head.shape[0], vocabularyRows)) {
    const holds = (target: number): boolean => target >= rows.start && target < rows.end;
    const own = {
      columns: byRow(tokens.map((target) => (holds(target) ? target - rows.start : 0))),
      holds: byRow(shares.map((share, cell) => (holds(tokens[cell]) ? share : 0))),
    };
    const slice = await backend.load(head, { rows });
    const outputs = await backend.run(programs.forward, { ...fixed, ...own, ...carried, head: slice });
    backend.free(slice, ...Object.values(carried));
    const { "new logTotals": logTotals, "new picked": picked, ...saved } = outputs;
    for (const buffer of Object.values(saved)) backend.keep(buffer);
    carried = { logTotals, picked };
    slices.push({ rows, buffers: { ...own, ...saved } });
  }
  for (const { rows, buffers } of slices) {
    const open = await sink.open(wanted.map((own) => ({ ...own, rows })));
    const slice = await backend.load(head, { rows });
    const inputs: Inputs = { ...fixed, ...buffers, ...carried, ...open.inputs, head: slice };
    const into: Buffers = { ...open.into };
    if (gradient) inputs["sum of input"] = into["gradient of input"] = gradient;
    open.take(block, await backend.run(programs.backward, inputs, into));
    backend.free(slice, ...Object.values(buffers));
    await open.close();
  }
  backend.free(fixed.weights, fixed.logWeights);
  const nats = collect(backend, carried).then(({ logTotals, picked }) =>
    logTotals.map((total, row) => total - picked[row]),
  );
  return { nats: awaitedLater(nats) };
}

/** The gradient of a row's logits is its weight times (softmax - the targets' shares). */
function buildSlice(graph: Graph, architecture: Architecture): { result: Value; seed: Value } {
  const logits = new Modules(graph, architecture).logits(graph.input("input"), graph.input("head"), false);
  const [columns, holds, logTotals] = [graph.input("columns", "int32"), graph.input("holds"), graph.input("logTotals")];
  const own = graph.multiply(graph.apply("GatherElements", [logits, columns], { axis: 1 }), holds);
  graph.output("new picked", graph.add(graph.input("picked"), graph.reduce("ReduceSum", own, 1)));
  // The slice's own total comes first, where LogSumExp needs a value of ordinary size.
  graph.output(
    "new logTotals",
    graph.apply("LogSumExp", [graph.concat([graph.apply("LogSumExp", [logits]), logTotals], 1)]),
  );
  const shares = graph.apply("Exp", [graph.subtract(logits, graph.subtract(logTotals, graph.input("logWeights")))]);
  const pulls = graph.apply("Neg", [graph.multiply(holds, graph.input("weights"))]);
  return {
    result: logits,
    seed: graph.apply("ScatterElements", [shares, columns, pulls], { axis: 1, reduction: "add" }),
  };
}
