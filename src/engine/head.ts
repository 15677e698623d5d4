// The output head, a slice of the vocabulary at a time, so that the logits are never whole in memory.
import {
  awaitedLater,
  type Backend,
  collect,
  type DeviceBuffer,
  type Inputs,
  listOf,
  rowsOfWidth,
  type Span,
  spansOf,
} from "../backend/backend.js";
import type { Graph, Program, Value } from "../graph/graph.js";
import { headOf, type Weights } from "../model/model.js";
import { Modules } from "../model/sublayers/sublayer.js";
import { InputError } from "../support/errors.js";
import { allFinite, groupBy, range, sum } from "../support/lists.js";
import { blockRowsFor } from "./cost.js";
import type { RunContext } from "./forward.js";
import { graphKeyOf } from "./stages.js";

/** [rows, D], after the final norm. */
export interface Normed {
  buffer: DeviceBuffer;
  rows: number;
}

/** Asks for the probability of `token` after the text that ends at `row`. */
interface NextToken {
  row: number;
  token: number;
}

/** What to make of the logits of some tokens on some rows, and what to do with that. Pieces are taken in order. */
interface HeadWork {
  key: string;
  build(graph: Graph, logits: Value): void;
  inputsOf?(tokens: Span, rows: Span): Inputs;
  take(tokens: Span, rows: Span, result: Record<string, Float32Array>): void;
}

function gridOf(model: Weights, { rows }: Normed, { budget }: Backend): { slices: Span[]; blocks: Span[] } {
  return {
    slices: spansOf(model.architecture.vocabularySize, budget.vocabularyRows),
    blocks: spansOf(rows, blockRowsFor(model.architecture, budget)),
  };
}

export async function runHead(model: Weights, normed: Normed, context: RunContext, work: HeadWork): Promise<void> {
  const { backend, progress } = context;
  const { architecture } = model;
  const program: Program = {
    key: `${work.key} ${graphKeyOf(architecture)}`,
    build: (graph) =>
      work.build(graph, new Modules(graph, architecture).logits(graph.input("normed"), graph.input("head"), true)),
  };
  const { slices, blocks } = gridOf(model, normed, backend);
  let taken = Promise.resolve();
  for (const tokens of slices) {
    const head = await backend.load(headOf(model), { rows: tokens, runs: blocks.length });
    for (const rows of blocks) {
      const inputs = { normed: backend.view(normed.buffer, rows), head, ...work.inputsOf?.(tokens, rows) };
      const result = collect(backend, await backend.run(program, inputs));
      taken = awaitedLater(taken.then(async () => work.take(tokens, rows, await result)));
      progress.advance(2 * (rows.end - rows.start) * (tokens.end - tokens.start) * architecture.hiddenSize);
    }
    backend.free(head);
  }
  await taken;
}

/** One log-probability for each target. `isBest`, where given, gets 1 for each target that is its row's likeliest token. */
export async function logProbabilities(
  model: Weights,
  normed: Normed,
  targets: readonly NextToken[],
  context: RunContext,
  isBest?: Uint8Array,
): Promise<Float64Array> {
  const { slices, blocks } = gridOf(model, normed, context.backend);
  const startIn = (spans: Span[], index: number): number => (spans.find(({ end }) => index < end) as Span).start;
  const byPiece = groupBy(
    range(targets.length),
    (index) => startIn(slices, targets[index].token) * normed.rows + startIn(blocks, targets[index].row),
  );
  const targetsIn = (tokens: Span, rows: Span): number[] => byPiece.get(tokens.start * normed.rows + rows.start) ?? [];
  const logTotals = new Float64Array(normed.rows).fill(-Infinity);
  const highest = logTotals.slice();
  const logits = new Float64Array(targets.length);
  await runHead(model, normed, context, {
    key: `log-probabilities ${!!isBest}`,
    build(graph, all) {
      if (isBest) graph.output("highest", graph.reduce("ReduceMax", all, 1));
      graph.output("logTotals", graph.apply("LogSumExp", [all]));
      graph.output("picked", graph.gather(graph.reshape(all, [-1]), graph.input("picks", "int32")));
    },
    inputsOf(tokens, rows) {
      const picks = targetsIn(tokens, rows).map(
        (index) =>
          (targets[index].row - rows.start) * (tokens.end - tokens.start) + targets[index].token - tokens.start,
      );
      return { picks: listOf(Int32Array.from([...picks, 0])) };
    },
    take(tokens, rows, result) {
      for (const [place, index] of targetsIn(tokens, rows).entries()) logits[index] = result.picked[place];
      for (let row = rows.start; row < rows.end; row++) {
        logTotals[row] = logOfSum(logTotals[row], result.logTotals[row - rows.start]);
        if (isBest) highest[row] = Math.max(highest[row], result.highest[row - rows.start]);
      }
    },
  });
  isBest?.set(targets.map(({ row }, index) => Number(logits[index] >= highest[row])));
  return requireFinite(
    model,
    logits.map((logit, index) => logit - logTotals[targets[index].row]),
  );
}

/** A model's distributions over the next token at some positions, each cut down to `width` tokens. */
export interface SoftTargets {
  width: number;
  /** [positions, width]. A position's shares add up to 1. */
  tokens: Int32Array;
  shares: Float32Array;
  /** By position: the loss of that model itself on them. Another's loss, less this, estimates KL(that model ‖ the other). */
  nats: Float32Array;
}

/**
 * Each row's likeliest tokens with their probabilities, and a draw of the others, which share the remaining mass. To
 * lump the rest together would let a model in training fill it with any tokens at all, such as the new language's.
 *
 * This is priority sampling (Duffield, Lund and Thorup): keep the tokens with the highest probability / uniform noise.
 * The noise is the row's plus the token's, modulo 1, so that none of the logits' size has to be sent to the device.
 */
export async function softTargets(
  model: Weights,
  normed: Normed,
  { width, ...noise }: { width: number; ofRows: Float32Array; ofTokens: Float32Array },
  context: RunContext,
): Promise<SoftTargets> {
  const { slices } = gridOf(model, normed, context.backend);
  // The first that is not kept sets the bar.
  const count = Math.min(width + 1, ...slices.map(({ start, end }) => end - start));
  const leaders = range(normed.rows).map((): { token: number; logit: number; logPriority: number }[] => []);
  const logTotals = new Float64Array(normed.rows).fill(-Infinity);
  await runHead(model, normed, context, {
    key: `soft targets ${count}`,
    build(graph, logits) {
      const logTotal = graph.apply("LogSumExp", [logits]);
      const both = graph.add(graph.input("ofRows"), graph.input("ofTokens"));
      const uniform = graph.subtract(both, graph.exceeds(both, graph.scalar(1)));
      const all = graph.divide(graph.apply("Exp", [graph.subtract(logits, logTotal)]), uniform);
      const [priorities, columns] = graph.applyMany("TopK", [all, graph.integers([count])], 2);
      graph.output("logTotals", logTotal);
      graph.output("priorities", priorities);
      graph.output("columns", graph.toFloat(columns));
      graph.output("logits", graph.apply("GatherElements", [logits, columns], { axis: 1 }));
    },
    inputsOf: (tokens, rows) => ({
      ofRows: rowsOfWidth(noise.ofRows.slice(rows.start, rows.end), 1),
      ofTokens: listOf(noise.ofTokens.slice(tokens.start, tokens.end)),
    }),
    take(tokens, rows, { priorities, columns, logits, logTotals: added }) {
      for (const [place, logTotal] of requireFinite(model, added).entries()) {
        const row = rows.start + place;
        logTotals[row] = logOfSum(logTotals[row], logTotal);
        for (let cell = place * count; cell < (place + 1) * count; cell++) {
          const logPriority = Math.log(priorities[cell]) + logTotal;
          leaders[row].push({ token: tokens.start + columns[cell], logit: logits[cell], logPriority });
        }
        leaders[row].sort((a, b) => b.logPriority - a.logPriority).splice(width + 1);
      }
    },
  });
  const [tokens, shares] = [new Int32Array(normed.rows * width), new Float32Array(normed.rows * width)];
  const nats = Float32Array.from(leaders, (own, row) => {
    const [kept, bar] = [own.slice(0, width), own[width]?.logPriority ?? -Infinity];
    const exact = kept.map(({ logit }) => (logit >= bar ? Math.exp(logit - logTotals[row]) : null));
    const [mass, drawn] = [sum(exact.map((share) => share ?? 0)), exact.filter((share) => share === null).length];
    const ownShares = exact.map((share) =>
      drawn === 0 ? (share ?? 0) / mass : (share ?? Math.max(0, 1 - mass) / drawn),
    );
    tokens.set(
      kept.map(({ token }) => token),
      row * width,
    );
    shares.set(ownShares, row * width);
    return sum(kept.map(({ logit }, place) => ownShares[place] * (logTotals[row] - logit)));
  });
  return { width, tokens, shares, nats };
}

export function logOfSum(left: number, right: number): number {
  return Math.max(left, right) + Math.log1p(Math.exp(-Math.abs(left - right)));
}

export class NotFiniteError extends InputError {}

/** A NaN would lose every comparison and pass for a poor score, so it must stop the measurement. */
export function requireFinite<Values extends Float32Array | Float64Array>(model: Weights, values: Values): Values {
  if (allFinite(values)) return values;
  throw new NotFiniteError(
    `${model.name} gives values that are not finite. If you chose --precision float16, use another. Otherwise its ` +
      "training has probably diverged: use an earlier checkpoint. A study can leave this one out with --skip.",
  );
}
