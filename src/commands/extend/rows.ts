// The rows of new tokens: where they start, the model that holds them, and the probability that they get on a text.
import type { Backend, Span } from "../../backend/backend.js";
import { memoryTensor, rowsOfTensor, splicedTensor, type Tensor } from "../../checkpoint/tensor.js";
import { forward, type RunContext } from "../../engine/forward.js";
import { logOfSum, type Normed, requireFinite, runHead } from "../../engine/head.js";
import { PromptTree, sequenceRows } from "../../engine/prompt-tree.js";
import { startToken } from "../../measure/scoring.js";
import { type Architecture, architectureOf, longTextLimit } from "../../model/architecture.js";
import { headName, holdsTokens } from "../../model/layout.js";
import { FIRST_NEW_TOKEN, headOf, holding, type Model, tensorOf } from "../../model/model.js";
import { mean, sum } from "../../support/lists.js";
import { noProgress } from "../../support/reporter.js";
import type { NewToken } from "../../tokenizer/extension.js";
import type { Tokenizer } from "../../tokenizer/tokenizer.js";

export const WINDOW = 512;
/** The new rows of each tensor that has a row for each token, by its name. */
export type Rows = ReadonlyMap<string, Tensor>;

export function tablesOf(model: Model): [name: string, table: Tensor][] {
  return [...model.tensors].filter(([name]) => holdsTokens(model.architecture, name));
}

export function windowOf(architecture: Architecture): number {
  return Math.min(WINDOW, architecture.maxPositions, longTextLimit(architecture));
}

/**
 * A row starts as the mean of its pieces' rows. In a head of its own that is weighted by their lengths. Rows have their
 * table's type, so that the old ones can keep their bytes.
 */
export async function meanRows(base: Model, tokens: readonly NewToken[]): Promise<Rows> {
  const rows = new Map<string, Tensor>();
  for (const [name, table] of tablesOf(base)) {
    const [, width] = table.shape;
    const [values, own] = [new Float32Array(tokens.length * width), new Float32Array(width)];
    for (const [row, { pieces, lengths }] of tokens.entries()) {
      const weights = name === headName(base.architecture) ? lengths : pieces.map(() => 1);
      for (const [place, piece] of pieces.entries()) {
        await table.read(own, piece * width);
        const share = weights[place] / sum(weights);
        for (let at = 0; at < width; at++) values[row * width + at] += share * own[at];
      }
    }
    rows.set(name, memoryTensor(requireFinite(base, values), [tokens.length, width], table.dtype));
  }
  return rows;
}

/** New tokens follow the base's last, so they fill its spare rows before they lengthen the tables. */
export function withRows(base: Model, tokenizer: Tokenizer, rows: Rows): Model {
  const [start, end, height] = [base.tokenizer.size, tokenizer.size, base.architecture.vocabularySize];
  const tensors = new Map(base.tensors);
  for (const [name, own] of rows)
    tensors.set(name, splicedTensor(tensorOf(base, name), own, [{ baseRow: 0, row: start, count: end - start }]));
  const size = Math.max(height, end);
  const config = {
    [FIRST_NEW_TOKEN]: start,
    ...base.config,
    vocab_size: size,
    ...(base.architecture.layerInputs && { vocab_size_per_layer_input: size }),
  };
  const { tied: _, ...architecture } = architectureOf(config, `The config of ${base.name}`);
  return { ...holding(base, tensors), name: `${base.name}, extended`, config, architecture, tokenizer };
}

/** What a model has at each position of some texts. */
export interface States {
  /** Each is [D], after the final norm. */
  normed: Float32Array[];
  /** The log of the sum of exponentials of the logits, over the tokens outside `fresh` and over those in it. */
  oldTotals: number[];
  newTotals: number[];
}

/** For each row of the text, over the tokens in `spans`. */
async function logTotals(model: Model, normed: Normed, spans: Span[], context: RunContext): Promise<Float64Array> {
  const totals = new Float64Array(normed.rows).fill(-Infinity);
  for (const span of spans.filter(({ start, end }) => start < end)) {
    const architecture = { ...model.architecture, vocabularySize: span.end - span.start };
    const tensors = new Map([[headName(architecture), rowsOfTensor(headOf(model), span)]]);
    await runHead({ ...model, architecture, tensors }, normed, context, {
      key: "log totals",
      build: (graph, logits) => graph.output("totals", graph.apply("LogSumExp", [logits])),
      take(_, { start }, result) {
        for (const [at, added] of result.totals.entries()) totals[start + at] = logOfSum(totals[start + at], added);
      },
    });
  }
  return requireFinite(model, totals);
}

/** Without BOS, a model is asked both after a start token and with none, so every other text has one. */
export async function statesOf(model: Model, texts: string[], fresh: Span, backend: Backend): Promise<States> {
  const context = { backend, progress: noProgress };
  const { tokenizer, architecture } = model;
  const { hiddenSize } = architecture;
  const sequences = (await tokenizer.encode(texts, "prompt")).map((ids, index) =>
    (tokenizer.addsBos || index % 2 === 1 ? ids : [startToken(model), ...ids]).slice(0, windowOf(architecture)),
  );
  const states: States = { normed: [], oldTotals: [], newTotals: [] };
  await forward([model], new PromptTree(sequences), context, ({ text }) => ({
    async onOutput(_, buffer) {
      const totalsOver = (...spans: Span[]): Promise<Float64Array> =>
        logTotals(model, { buffer, rows: text.tokens.length }, spans, context);
      const rest = { start: fresh.end, end: architecture.vocabularySize };
      const [oldTotals, newTotals] = [await totalsOver({ start: 0, end: fresh.start }, rest), await totalsOver(fresh)];
      const normed = await backend.read(buffer);
      for (const row of text.sequences.flatMap(({ lastRow }) => [...sequenceRows(text, lastRow)])) {
        states.normed.push(normed.subarray(row * hiddenSize, (row + 1) * hiddenSize));
        states.oldTotals.push(oldTotals[row]);
        states.newTotals.push(newTotals[row]);
      }
    },
  }));
  return states;
}

/** The probability that the next token is one of `fresh`, as a mean over the positions of `texts`. */
export async function probabilityOf(model: Model, texts: string[], fresh: Span, backend: Backend): Promise<number> {
  const { oldTotals, newTotals } = await statesOf(model, texts, fresh, backend);
  return mean(oldTotals.map((old, row) => 1 / (1 + Math.exp(old - newTotals[row]))));
}
