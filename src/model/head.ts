// The output head, a slice of the vocabulary at a time, so that neither it nor the logits are ever whole in memory.
import type { Graph, Value } from "../runtime/graph.js";
import type { Feeds } from "../runtime/runtime.js";
import { InputError } from "../support/errors.js";
import { groupBy, range } from "../support/lists.js";
import type { Progress } from "../support/reporter.js";
import { BLOCK_ROWS } from "./blocks.js";
import { Decoder } from "./decoder.js";
import { type LayerRunner, listFeed, rowsFeed } from "./layer-runner.js";
import { headOf, type Model } from "./model.js";

const SLICE_TOKENS = 2048;

/** Asks for the probability of `token` after the text that ends at `row`. */
export interface Target {
  row: number;
  token: number;
}

interface Piece {
  firstToken: number;
  tokenCount: number;
  firstRow: number;
  feeds: Feeds;
}

async function* piecesOf(model: Model, normed: Float32Array): AsyncGenerator<Piece> {
  const { hiddenSize, vocabularySize } = model.architecture;
  const buffer = new Float32Array(Math.min(SLICE_TOKENS, vocabularySize) * hiddenSize);
  for (let firstToken = 0; firstToken < vocabularySize; firstToken += SLICE_TOKENS) {
    const tokenCount = Math.min(SLICE_TOKENS, vocabularySize - firstToken);
    const head = buffer.subarray(0, tokenCount * hiddenSize);
    await headOf(model).read(head, firstToken * hiddenSize);
    for (let firstRow = 0; firstRow * hiddenSize < normed.length; firstRow += BLOCK_ROWS) {
      const rows = normed.subarray(firstRow * hiddenSize, (firstRow + BLOCK_ROWS) * hiddenSize);
      const feeds = { normed: rowsFeed(rows, hiddenSize), head: rowsFeed(head, hiddenSize) };
      yield { firstToken, tokenCount, firstRow, feeds };
    }
  }
}

function logitsIn(graph: Graph, model: Model): Value {
  return new Decoder(graph, model.architecture).logits(graph.input("normed"), graph.input("head"));
}

/** `normed` is [T, D], after the final norm. One log-probability for each target. */
export async function logProbabilities(
  model: Model,
  normed: Float32Array,
  targets: readonly Target[],
  runner: LayerRunner,
  progress: Progress,
): Promise<Float64Array> {
  const build = (graph: Graph): void => {
    const logits = logitsIn(graph, model);
    const firstColumn = (rows: Value): Value => graph.apply("Gather", [rows, graph.integers([0])], { axis: 1 });
    // Any logit minus its log-softmax is the log of the total, and LogSoftmax is much faster than ReduceLogSumExp.
    graph.output("logTotals", graph.apply("Sub", [logits, graph.apply("LogSoftmax", [logits])].map(firstColumn)));
    graph.output("picked", graph.apply("Gather", [graph.reshape(logits, [-1]), graph.input("picks", "int32")]));
  };
  const { hiddenSize } = model.architecture;
  const pieceOf = (row: number, token: number): string =>
    `${Math.floor(row / BLOCK_ROWS)} ${Math.floor(token / SLICE_TOKENS)}`;
  const byPiece = groupBy(range(targets.length), (index) => pieceOf(targets[index].row, targets[index].token));
  const logTotals = new Float64Array(normed.length / hiddenSize).fill(-Infinity);
  const logits = new Float64Array(targets.length);
  for await (const { firstToken, tokenCount, firstRow, feeds } of piecesOf(model, normed)) {
    const asked = byPiece.get(pieceOf(firstRow, firstToken)) ?? [];
    const picks = asked.map(
      (index) => (targets[index].row - firstRow) * tokenCount + targets[index].token - firstToken,
    );
    const result = await runner.runtime.run(
      { key: `log-probabilities ${runner.graphKey}`, build },
      { ...feeds, picks: listFeed(Int32Array.from([...picks, 0])) },
    );
    for (const [place, index] of asked.entries()) logits[index] = result.picked[place];
    for (const [row, added] of result.logTotals.entries()) {
      const before = logTotals[firstRow + row];
      logTotals[firstRow + row] = Math.max(before, added) + Math.log1p(Math.exp(-Math.abs(before - added)));
    }
    progress.advance(2 * result.logTotals.length * tokenCount * hiddenSize);
  }
  return requireFinite(
    model,
    logits.map((logit, index) => logit - logTotals[targets[index].row]),
  );
}

/** The most likely next token of each row; ties go to the first. */
export async function bestTokens(model: Model, normed: Float32Array, runner: LayerRunner): Promise<Int32Array> {
  const build = (graph: Graph): void => {
    const logits = logitsIn(graph, model);
    graph.output("highest", graph.apply("ReduceMax", [logits, graph.integers([1])]));
    graph.output("best", graph.toFloat(graph.apply("ArgMax", [logits], { axis: 1 })));
  };
  const tokens = new Int32Array(requireFinite(model, normed).length / model.architecture.hiddenSize);
  const highest = new Float32Array(tokens.length).fill(-Infinity);
  for await (const { firstToken, firstRow, feeds } of piecesOf(model, normed)) {
    const result = await runner.runtime.run({ key: `best tokens ${runner.graphKey}`, build }, feeds);
    for (const [row, logit] of requireFinite(model, result.highest).entries()) {
      if (logit <= highest[firstRow + row]) continue;
      highest[firstRow + row] = logit;
      tokens[firstRow + row] = firstToken + result.best[row];
    }
  }
  return tokens;
}

export class NotFiniteError extends InputError {}

/** A NaN would lose every comparison and pass for a poor score, so it must stop the measurement. */
export function requireFinite<Values extends Float32Array | Float64Array>(model: Model, values: Values): Values {
  for (let index = 0; index < values.length; index++) {
    if (Number.isFinite(values[index])) continue;
    throw new NotFiniteError(
      `${model.name} gives values that are not finite. If you chose --precision float16, use float32. Otherwise its ` +
        "training has probably diverged: use another checkpoint, or leave this one out of a study with --skip.",
    );
  }
  return values;
}
