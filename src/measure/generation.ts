// Generation, greedy or sampled. Prompts run through the shared sweep, which keeps each mixer's state; then the items
// take each step together, as new rows of the same tree, so that a layer is read once per step and shots are held once.

import {
  type Backend,
  type Budget,
  type Buffers,
  copyInto,
  type DeviceBuffer,
  GATHER,
  listOf,
  offsetSpan,
  spansOf,
} from "../backend/backend.js";
import { residentTensor } from "../checkpoint/tensor.js";
import { Blocks } from "../engine/blocks.js";
import { blockRowsFor, CHUNK_SHARE, freeBytes, stateWidth, sweepCost, workBytes } from "../engine/cost.js";
import { type Chunk, type ChunkObserver, forward, type RunContext, runLayers } from "../engine/forward.js";
import { type PackedText, PromptTree, type Rows, sequenceRows } from "../engine/prompt-tree.js";
import { type Stage, stagesOf, visitsOf } from "../engine/stages.js";
import { longTextLimit } from "../model/architecture.js";
import { slotsOf } from "../model/layout.js";
import type { Model, Weights } from "../model/model.js";
import { InputError } from "../support/errors.js";
import { cached, groupBy, mapValues, product, sum } from "../support/lists.js";
import { randomFor } from "../support/random.js";
import { type Progress, silentReporter } from "../support/reporter.js";
import { gradeTexts } from "../tasks/grading.js";
import type { GenerationTask } from "../tasks/task.js";
import {
  type Draft,
  decodingOf,
  endTokensOf,
  type GeneratingModel,
  nextTokens,
  specialStopsOf,
  steeringOf,
  stopsOf,
} from "./decoding.js";
import { defineMeasurement, type Measurement, type Prepared } from "./measurement.js";
import type { GenerationRecord } from "./records.js";
import { startToken } from "./scoring.js";

/** A text ends after `maxTokens`, at an end token, or before the first of the `stop` strings. */
interface Writing extends Pick<GenerationTask, "stop" | "maxTokens">, Pick<Draft, "leastTokens"> {
  /**
   * The most main memory in which weights are kept between tokens. The new tokens' keys and values may take three times
   * as much. Default: what the budget spares.
   */
  heldBytes?: number;
  /** Without it, the likeliest token is taken. The first prompt's sample has the index `first`. */
  sampling?: { seed: number; first: number };
  /** Advances by tokens; a text that ends early counts as whole. The sweep's own progress covers only the prompts. */
  progress?: Progress;
}

export interface Written {
  /** Without special tokens. */
  text: string;
  /** Without the end token. */
  ids: number[];
  /** Whether an end token closed it. */
  ended: boolean;
}

/** `finish` turns the texts of one model into its result. */
export async function prepareGeneration<Result>(
  model: Model,
  name: string,
  contexts: string[],
  writing: Omit<Writing, "sampling">,
  finish: (texts: string[], isPromptCut: boolean[], written: Written[]) => Result,
): Promise<Prepared<Result>> {
  const { architecture } = model;
  const { maxTokens } = writing;
  // Refuses settings that cannot be followed, before any work.
  steeringOf(model);
  const room = architecture.maxPositions - maxTokens;
  if (room < 1) {
    throw new InputError(
      `The task ${name} generates up to ${maxTokens} tokens, but ${model.name} has only ` +
        `${architecture.maxPositions} positions. Lower max_gen_toks in a YAML task.`,
    );
  }
  const encoded = await model.tokenizer.encode(contexts, "prompt");
  const truncated = encoded.map((ids) => ids.length > room);
  const limit = longTextLimit(architecture);
  if (encoded.some(({ length }) => length <= limit && length + maxTokens > limit)) {
    throw new InputError(
      `${model.name} changes its rotary scaling at ${limit} tokens, which some answers of ${name} may cross. Use ` +
        "fewer shots, or lower max_gen_toks in a YAML task.",
    );
  }
  const prompts = new PromptTree(encoded.map((ids) => (ids.length > 0 ? ids.slice(-room) : [startToken(model)])));
  return prepareWriting(model, prompts, writing, (written) =>
    finish(
      written.map(({ text }) => text),
      truncated,
      written,
    ),
  );
}

/** The prompts must leave room for `maxTokens`. */
export function prepareWriting<Result>(
  { architecture }: Model,
  prompts: PromptTree,
  writing: Writing,
  finish: (written: Written[]) => Result,
): Prepared<Result> {
  const { maxTokens } = writing;
  // Two more layers' worth are copied while a step attends.
  const widths = stagesOf(architecture).map(stateWidth);
  const stateBytes = 4 * (sum(widths) + 2 * Math.max(...widths));
  const mostHeld = ({ memoryFlag }: Budget): number => (memoryFlag === "--memory" && writing.heldBytes) || Infinity;
  // Equal prompts share their rows, and so a chunk, however many they are. They take turns if they do not all fit.
  const planFor = (budget: Budget): { atOnce: number; bytesPerRow: number } => {
    const room = Math.min(CHUNK_SHARE * freeBytes(architecture, prompts, budget, {}), 3 * mostHeld(budget));
    const atOnce = Math.max(1, Math.floor(room / (stateBytes * maxTokens)));
    const perRow = Math.min(atOnce, prompts.sequences.length / prompts.rowCount);
    return { atOnce, bytesPerRow: stateBytes * (1 + perRow * maxTokens) };
  };
  return {
    cost(models, budget) {
      const cost = sweepCost(models, prompts, budget, planFor(budget));
      const leastBytes = sweepCost(models, prompts, budget).leastBytes + stateBytes * (prompts.longest + maxTokens);
      return { ...cost, leastBytes };
    },
    run(models, context, deliver) {
      const all = models.map((): Written[] => []);
      const { budget } = context.backend;
      const { atOnce, bytesPerRow } = planFor(budget);
      const spareBytes = Math.min(
        0.8 * (workBytes(budget) - sweepCost(models, prompts, budget, { bytesPerRow }).bytes),
        mostHeld(budget),
      );
      const observe = (chunk: Chunk): ChunkObserver =>
        generating(models, chunk, writing, { ...context, atOnce, spareBytes }, async (member, written) => {
          for (const [place, { index }] of chunk.text.sequences.entries()) all[member][index] = written[place];
          if (chunk.isLast) await deliver(member, finish(all[member]));
        });
      return forward(models, prompts, context, observe, { bytesPerRow, extraPositions: maxTokens });
    },
  };
}

export function generationMeasurement(task: GenerationTask): Measurement<GenerationRecord> {
  return defineMeasurement({
    label: task.name,
    identity: async (model) => ["generation", task.digest, endTokensOf(model), ...(await decodingOf(model, task.stop))],
    prepare(first) {
      const contexts = task.items.map((item) => item.context);
      return prepareGeneration(first, task.name, contexts, task, (texts, truncated): GenerationRecord => {
        const written = texts.map((generated, index) => ({ generated, answers: task.items[index].answers }));
        const metrics = gradeTexts(task.metrics, written);
        const matches = metrics.find(({ isAccuracy }) => isAccuracy) ?? gradeTexts(undefined, written)[0];
        return {
          kind: "generation",
          items: texts.map((generated, index) => ({ generated, correct: matches.counts[index][0] === 1 })),
          truncated: truncated.filter(Boolean).length,
          ...(task.metrics && { metrics }),
        };
      });
    },
  });
}

/** The sweep goes depth first, so when it reaches a model's output the state is exactly that model's. */
function generating(
  models: readonly Model[],
  { text, rotations }: Chunk,
  writing: Writing,
  context: RunContext & { atOnce: number; spareBytes: number },
  onWritten: (model: number, written: Written[]) => Promise<void>,
): ChunkObserver {
  const { backend, spareBytes } = context;
  const { stop, maxTokens, leastTokens, sampling, progress } = writing;
  const turns = spansOf(text.sequences.length, context.atOnce);
  const capacity = text.tokens.length + Math.ceil(text.sequences.length / turns.length) * maxTokens;
  const withRoom = (values: Int32Array): Int32Array => {
    const longer = new Int32Array(capacity);
    longer.set(values);
    return longer;
  };
  const rows: Rows = {
    tokens: withRoom(text.tokens),
    positions: withRoom(text.positions),
    parents: withRoom(text.parents),
  };
  const states = new Map<Stage["layer"], Buffers>();
  const stateOf = ({ layer, state }: Stage): Buffers =>
    cached(states, layer, () => mapValues(state, (width) => backend.zeros([capacity, width])));
  const stepContext = { ...context, progress: silentReporter.progress("", 0) };
  const outputRows = Int32Array.from(new Set(text.sequences.map(({ lastRow }) => lastRow))).sort();

  const promptAt = (row: number): Int32Array => sequenceRows(text, row).map((own) => text.tokens[own]);

  /** Runs a row for each draft, up to `end`, through every layer, and gives the token that follows each. */
  const takeStep = async (model: Model, drafts: Draft[], end: number): Promise<Int32Array> => {
    const start = end - drafts.length;
    const most = context.blockRows ?? blockRowsFor(model.architecture, backend.budget);
    const spans = spansOf(end - start, most).map((span) => offsetSpan(span, start));
    const blocks = new Blocks(rows, spans, true, rotations, backend);
    let tokens: Int32Array = new Int32Array();
    await runLayers({ ...stepContext, models: [model], visits: visitsOf([model]) }, blocks, {
      stateOf,
      async onOutput(_members, buffer) {
        tokens = await nextTokens(model, { buffer, rows: end - start }, drafts, stepContext);
      },
    });
    blocks.free();
    return tokens;
  };

  return {
    outputRows,
    stateOf,
    async onOutput(members, buffer) {
      // Equal weights may come with other end tokens and settings.
      const rulesOf = (model: GeneratingModel): string =>
        JSON.stringify([endTokensOf(model), sampling ?? steeringOf(model), model.turnEnd]);
      for (const alike of groupBy(members, (member) => rulesOf(models[member])).values()) {
        const written: Written[] = [];
        await withWeightsHeld(models[alike[0]], backend, spareBytes, async (held) => {
          for (const { start, end } of turns)
            written.push(...(await write(held, buffer, text.sequences.slice(start, end))));
        });
        for (const member of alike) await onWritten(member, written);
      }
    },
    finish: () => backend.free(...[...states.values()].flatMap((parts) => Object.values(parts))),
  };

  /** `buffer` has a row for each of `outputRows`. */
  async function write(model: Model, buffer: DeviceBuffer, sequences: PackedText["sequences"]): Promise<Written[]> {
    const stops = { all: stopsOf(model, stop), special: await specialStopsOf(model, stop), maxTokens };
    const items = sequences.map(({ index, lastRow }) => ({
      lastRow,
      prompt: promptAt(lastRow),
      leastTokens,
      random: sampling && randomFor("sample", sampling.seed, sampling.first + index),
      ids: [] as number[],
      ended: false,
    }));
    const places = listOf(Int32Array.from(items, ({ lastRow }) => outputRows.indexOf(lastRow)));
    const { picked } = await backend.run(GATHER, { values: buffer, rows: places });
    let tokens = await nextTokens(model, { buffer: picked, rows: items.length }, items, stepContext);
    backend.free(picked);
    for (let live = items, used = text.tokens.length; ; ) {
      const unfinished = [];
      for (const [place, item] of live.entries()) {
        const left = maxTokens - item.ids.length;
        const goesOn = await extend(item, tokens[place], model, stops);
        if (goesOn) unfinished.push(item);
        progress?.advance(goesOn ? 1 : left);
      }
      live = unfinished;
      if (live.length === 0) break;
      for (const item of live) {
        rows.tokens[used] = item.ids[item.ids.length - 1];
        rows.positions[used] = rows.positions[item.lastRow] + 1;
        rows.parents[used] = item.lastRow;
        item.lastRow = used++;
      }
      tokens = await takeStep(model, live, used);
    }
    const written: Written[] = [];
    for (const { ids, ended } of items) written.push({ text: (await textOf(model, ids, stops.all)).text, ids, ended });
    return written;
  }
}

/** Up to the first stop string. */
async function textOf(model: Model, ids: number[], stops: string[]): Promise<{ text: string; isStopped: boolean }> {
  const text = await model.tokenizer.decode(ids, { skipSpecial: true });
  const end = Math.min(...stops.filter((mark) => text.includes(mark)).map((mark) => text.indexOf(mark)));
  return { text: text.slice(0, end), isStopped: end < Infinity };
}

/** Adds a token to an item, and says whether more may follow. */
async function extend(
  item: Omit<Written, "text">,
  token: number,
  model: Model,
  { all, special, maxTokens }: { all: string[]; special: string[]; maxTokens: number },
): Promise<boolean> {
  item.ended = endTokensOf(model).includes(token);
  if (item.ended) return false;
  item.ids.push(token);
  if (all.length > 0 && (await textOf(model, item.ids, all)).isStopped) return false;
  const spelled = special.length > 0 ? await model.tokenizer.decode(item.ids) : "";
  return !special.some((mark) => spelled.includes(mark)) && item.ids.length < maxTokens;
}

/**
 * Runs `work` on the same model, with as many of its tensors kept on the device, in float32, as `bytes` allows. Experts
 * are not. Generation runs every layer once for each token, on few rows, so loading would be most of its time.
 */
async function withWeightsHeld<Given extends Weights, Value>(
  model: Given,
  backend: Backend,
  bytes: number,
  work: (held: Given) => Promise<Value>,
): Promise<Value> {
  const tensors = new Map(model.tensors);
  const buffers: DeviceBuffer[] = [];
  const ofExperts = new Set(slotsOf(model.architecture).flatMap((slot) => (slot.ofExperts ? slot.name : [])));
  let left = bytes;
  try {
    for (const [name, tensor] of model.tensors) {
      const { shape } = tensor;
      if (ofExperts.has(name) || backend.retains(tensor) || 4 * product(shape) > left) continue;
      left -= 4 * product(shape);
      const buffer = backend.zeros(shape);
      buffers.push(buffer);
      await copyInto(backend, tensor, buffer);
      tensors.set(name, residentTensor(backend, buffer, shape));
    }
    return await work({ ...model, tensors });
  } finally {
    backend.free(...buffers);
  }
}
