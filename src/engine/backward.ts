// The backward sweep. Documents go up through the layers, leaving each stage's input behind; then the stages are loaded
// again from the top, one at a time, and their gradients go to an observer. Memory is one stage plus what was saved.
import { type Buffers, COPY, type DeviceBuffer, type Inputs, spansOf } from "../backend/backend.js";
import { type Differentiable, differentiate } from "../graph/differentiable.js";
import { ANY_SIZE } from "../graph/gradient-rules.js";
import { embeddingSlots } from "../model/layout.js";
import type { Weights } from "../model/model.js";
import { sum } from "../support/lists.js";
import { Blocks, Rotations } from "./blocks.js";
import { blockRowsFor, headFlops } from "./cost.js";
import { addEmbeddingGradients } from "./embed.js";
import type { RunContext } from "./forward.js";
import { type GradientObserver, GradientSums } from "./gradient-sums.js";
import { backwardThroughHead } from "./head-loss.js";
import { loadInTurn, runLayers } from "./layer-loop.js";
import { packApart } from "./packed-text.js";
import { buildStage, type Stage, stageShapes, stagesOf } from "./stages.js";
import { visitsOf } from "./variant-tree.js";

/** Every token but the first is predicted, so it needs two. Its nats count `weight` times, a positive number. */
export interface Document {
  ids: Int32Array;
  weight: number;
}

/** None of these changes more than the order of sums, but for the last. */
export interface BackwardOptions {
  /** The layers from this one up also save their products, which spares a quarter of the work. Default: none do. */
  firstSavingLayer?: number;
  /** Rows whose logits are held at once, and rows of the head in one run. */
  lossRows?: number;
  vocabularyRows?: number;
  /** A token whose embedding gets no gradient from the lookup. */
  frozenToken?: unknown;
}

const LOSS_ROWS = 512;

/** A stage on the way back. */
interface Step {
  stage: Stage;
  programs: Differentiable;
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

/** The gradients are those of the weighted sum of the documents' nats. Returns each document's own nats. */
export async function backward(
  model: Weights,
  documents: readonly Document[],
  context: RunContext,
  observer: GradientObserver,
  options: BackwardOptions = {},
): Promise<number[]> {
  const { backend, progress } = context;
  const { architecture } = model;
  const { lossRows = LOSS_ROWS, vocabularyRows = backend.budget.vocabularyRows, frozenToken } = options;
  // A document's last token predicts nothing, so it is only a target and gets no row.
  const sequences = documents.map(({ ids }) => ids.subarray(0, -1));
  const { text, spans } = packApart(sequences, context.blockRows ?? blockRowsFor(architecture, backend.budget));
  const shape = [text.tokens.length, architecture.hiddenSize];
  const rotations = new Rotations(backend, 1 + text.positions.reduce((most, position) => Math.max(most, position)));
  const blocks = new Blocks(text, spans, false, rotations, backend);
  const sums = new GradientSums(observer, backend);
  const reachesEmbeddings = embeddingSlots(architecture).some(({ name }) => sums.wants(name));
  const steps = stepsOf(model, observer.names, reachesEmbeddings, options);

  const [targets, weights] = [new Int32Array(shape[0]), new Float32Array(shape[0])];
  for (const { index, lastRow } of text.sequences) {
    const first = lastRow + 1 - sequences[index].length;
    targets.set(documents[index].ids.subarray(1), first);
    weights.fill(documents[index].weight, first, lastRow + 1);
  }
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
      for (const span of spansOf(shape[0], lossRows)) {
        const rows = {
          normed: backend.view(normed, span),
          gradient: steps.size > 0 ? backend.view(gradient, span) : null,
          targets: targets.subarray(span.start, span.end),
          weights: weights.subarray(span.start, span.end),
        };
        nats.push((await backwardThroughHead(model, rows, { sums, backend, vocabularyRows })).nats);
        progress.advance(3 * rows.targets.length * headFlops(architecture));
      }
    },
  });

  const downwards = [...steps.values()].reverse();
  for await (const [step, loaded] of loadInTurn(downwards, ({ stage }) => [model, stage], {
    backend,
    runs: spans.length,
  })) {
    const { stage, programs, products } = step;
    const wanted = stage.slots.filter(({ name }) => sums.wants(name));
    const pieces = wanted.map(({ name, shape: own }) => sums.open(name, own));
    const under = (role: string): Buffers =>
      Object.fromEntries(wanted.map(({ localName }, index) => [`${role} of ${localName}`, pieces[index].buffer]));
    for (const block of spans) {
      const rowsOf = (buffer: DeviceBuffer | undefined): DeviceBuffer => backend.view(buffer as DeviceBuffer, block);
      const inputs: Inputs = {
        ...loaded,
        ...under("sum"),
        ...products.get(block.start),
        ...(stage.mixes && (await blocks.mixerInputs(block, architecture.layers[stage.layer ?? 0]))),
        input: rowsOf(step.input),
        seed: rowsOf(gradient),
      };
      // Not over the seed, which the weights' gradients may still have to read.
      const passesOn = reachesEmbeddings || step !== downwards.at(-1);
      await backend.run(programs.backward, inputs, {
        ...under("gradient"),
        ...(passesOn && { "gradient of input": rowsOf(spare) }),
      });
      backend.free(...Object.values(products.get(block.start) ?? {}));
      progress.advance(2 * (block.end - block.start) * stage.cost.flops);
    }
    backend.free(step.input as DeviceBuffer);
    [gradient, spare] = [spare, gradient];
    await sums.close(pieces);
  }
  if (reachesEmbeddings) await addEmbeddingGradients(model, { ...text, frozenToken }, gradient, sums, backend);
  backend.free(gradient, spare);
  blocks.free();
  rotations.free();

  const byRow = (await Promise.all(nats)).flatMap((part) => Array.from(part));
  return text.sequences.map(({ index, lastRow }) =>
    sum(byRow.slice(lastRow + 1 - sequences[index].length, lastRow + 1)),
  );
}

function stepsOf(
  model: Weights,
  names: ReadonlySet<string>,
  reachesEmbeddings: boolean,
  { firstSavingLayer = Infinity }: BackwardOptions,
): Map<Stage, Step> {
  const { architecture } = model;
  const steps = stagesGoingBack(model, names).map((stage, index): [Stage, Step] => {
    const programs = differentiate({
      key: stage.key,
      shapes: stageShapes(architecture, stage, ANY_SIZE),
      returned: reachesEmbeddings || index > 0 ? ["input"] : [],
      summed: stage.slots.flatMap(({ name, localName }) => (names.has(name) ? localName : [])),
      savesProducts: (stage.layer ?? -1) >= firstSavingLayer,
      build: (graph) => ({ result: buildStage(graph, architecture, stage), seed: graph.input("seed") }),
    });
    return [stage, { stage, programs, products: new Map() }];
  });
  return new Map(steps);
}
