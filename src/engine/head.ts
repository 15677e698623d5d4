// The output head, a slice of the vocabulary at a time, so that the logits are never whole in memory.
import {
  type Backend,
  collect,
  type DeviceBuffer,
  type Inputs,
  listOf,
  type Span,
  spansOf,
} from "../backend/backend.js";
import type { Graph, Program, Value } from "../graph/graph.js";
import { headOf, type Weights } from "../model/model.js";
import { Modules } from "../model/sublayers/sublayer.js";
import { InputError } from "../support/errors.js";
import { allFinite, groupBy, range } from "../support/lists.js";
import { blockRowsFor } from "./cost.js";
import type { RunContext } from "./forward.js";
import { graphKeyOf } from "./stages.js";

/** [rows, D], after the final norm. */
export interface Normed {
  buffer: DeviceBuffer;
  rows: number;
}

/** Asks for the probability of `token` after the text that ends at `row`. */
export interface NextToken {
  row: number;
  token: number;
}

interface HeadPiece {
  tokens: Span;
  rows: Span;
  result: Record<string, Float32Array>;
}

function gridOf(model: Weights, { rows }: Normed, { budget }: Backend): { slices: Span[]; blocks: Span[] } {
  return {
    slices: spansOf(model.architecture.vocabularySize, budget.vocabularyRows),
    blocks: spansOf(rows, blockRowsFor(model.architecture, budget)),
  };
}

/** Runs what `build` makes of the logits on each piece of their grid. */
async function runOnGrid(
  model: Weights,
  normed: Normed,
  { backend, progress }: RunContext,
  { key, build }: { key: string; build(graph: Graph, logits: Value): void },
  inputsOf: (slice: number, block: number) => Inputs = () => ({}),
): Promise<HeadPiece[]> {
  const { architecture } = model;
  const program: Program = {
    key: `${key} ${graphKeyOf(architecture)}`,
    build: (graph) =>
      build(graph, new Modules(graph, architecture).logits(graph.input("normed"), graph.input("head"), true)),
  };
  const { slices, blocks } = gridOf(model, normed, backend);
  const pieces = [];
  for (const [slice, tokens] of slices.entries()) {
    const head = await backend.load(headOf(model), { rows: tokens, runs: blocks.length });
    for (const [block, rows] of blocks.entries()) {
      const inputs = { normed: backend.view(normed.buffer, rows), head, ...inputsOf(slice, block) };
      pieces.push({ tokens, rows, result: collect(backend, await backend.run(program, inputs)) });
      progress.advance(2 * (rows.end - rows.start) * (tokens.end - tokens.start) * architecture.hiddenSize);
    }
    backend.free(head);
  }
  return Promise.all(pieces.map(async (piece) => ({ ...piece, result: await piece.result })));
}

/** One log-probability for each target. `isBest`, where given, gets 1 for each target that is its row's likeliest token. */
export async function logProbabilities(
  model: Weights,
  normed: Normed,
  targets: readonly NextToken[],
  context: RunContext,
  isBest?: Uint8Array,
): Promise<Float64Array> {
  const build = (graph: Graph, logits: Value): void => {
    if (isBest) graph.output("highest", graph.reduce("ReduceMax", logits, 1));
    graph.output("logTotals", graph.apply("LogSumExp", [logits]));
    graph.output("picked", graph.gather(graph.reshape(logits, [-1]), graph.input("picks", "int32")));
  };
  const { slices, blocks } = gridOf(model, normed, context.backend);
  const placeIn = (spans: Span[], index: number): number => spans.findIndex(({ end }) => index < end);
  const byPiece = groupBy(
    range(targets.length),
    (index) => placeIn(slices, targets[index].token) * blocks.length + placeIn(blocks, targets[index].row),
  );
  const pieces = await runOnGrid(
    model,
    normed,
    context,
    { key: `log-probabilities ${!!isBest}`, build },
    (slice, block) => {
      const [tokens, rows] = [slices[slice], blocks[block]];
      const picks = (byPiece.get(slice * blocks.length + block) ?? []).map(
        (index) =>
          (targets[index].row - rows.start) * (tokens.end - tokens.start) + targets[index].token - tokens.start,
      );
      return { picks: listOf(Int32Array.from([...picks, 0])) };
    },
  );
  const logTotals = new Float64Array(normed.rows).fill(-Infinity);
  const highest = logTotals.slice();
  const logits = new Float64Array(targets.length);
  for (const [piece, { rows, result }] of pieces.entries()) {
    for (const [place, index] of (byPiece.get(piece) ?? []).entries()) logits[index] = result.picked[place];
    for (let row = rows.start; row < rows.end; row++) {
      const [before, added] = [logTotals[row], result.logTotals[row - rows.start]];
      logTotals[row] = Math.max(before, added) + Math.log1p(Math.exp(-Math.abs(before - added)));
      if (isBest) highest[row] = Math.max(highest[row], result.highest[row - rows.start]);
    }
  }
  isBest?.set(targets.map(({ row }, index) => Number(logits[index] >= highest[row])));
  return requireFinite(
    model,
    logits.map((logit, index) => logit - logTotals[targets[index].row]),
  );
}

/** The most likely next token of each row; ties go to the first. */
export async function bestTokens(model: Weights, normed: Normed, context: RunContext): Promise<Int32Array> {
  const build = (graph: Graph, logits: Value): void => {
    // ReduceMax may pass over a NaN, and a sum does not.
    graph.output("total", graph.reduce("ReduceSum", logits, 1));
    graph.output("highest", graph.reduce("ReduceMax", logits, 1));
    graph.output("best", graph.toFloat(graph.apply("ArgMax", [logits], { axis: 1 })));
  };
  const best = new Int32Array(normed.rows);
  const highest = new Float32Array(normed.rows).fill(-Infinity);
  for (const { tokens, rows, result } of await runOnGrid(model, normed, context, { key: "best tokens", build })) {
    requireFinite(model, result.total);
    for (const [row, logit] of result.highest.entries()) {
      if (logit <= highest[rows.start + row]) continue;
      highest[rows.start + row] = logit;
      best[rows.start + row] = tokens.start + result.best[row];
    }
  }
  return best;
}

export class NotFiniteError extends InputError {}

/** A NaN would lose every comparison and pass for a poor score, so it must stop the measurement. */
export function requireFinite<Values extends Float32Array | Float64Array>(model: Weights, values: Values): Values {
  if (allFinite(values)) return values;
  throw new NotFiniteError(
    `${model.name} gives values that are not finite. If you chose --precision float16, use another. Otherwise its ` +
      "training has probably diverged: use another checkpoint, or leave this one out of a study with --skip.",
  );
}
