// Generation, greedy or sampled. Prompts run through the shared sweep, which keeps each mixer's state; then the items
// take each step together (engine/steps.ts).

import {
  type Backend,
  type Budget,
  copyInto,
  type DeviceBuffer,
  GATHER,
  keptBytes,
  listOf,
} from "../backend/backend.js";
import { residentTensor } from "../checkpoint/tensor.js";
import {
  blockRowsFor,
  CHUNK_SHARE,
  chunkRowsFor,
  freeBytes,
  rowBytes,
  type SweepNeeds,
  sweepCost,
  workBytes,
} from "../engine/cost.js";
import { type Chunk, type ChunkObserver, forward, type RunContext } from "../engine/forward.js";
import type { Normed } from "../engine/head.js";
import { PromptTree, sequenceRows } from "../engine/prompt-tree.js";
import { allWeightsOf, visitsOf } from "../engine/stages.js";
import { GrowingTree, type StepPlan, stateBytes } from "../engine/steps.js";
import { longTextLimit } from "../model/architecture.js";
import { slotsOf } from "../model/layout.js";
import type { Model, Weights } from "../model/model.js";
import { InputError } from "../support/errors.js";
import { cached, groupBy, product, sum } from "../support/lists.js";
import { randomFor } from "../support/random.js";
import { noProgress, type Progress } from "../support/reporter.js";
import type { GenerationTask } from "../tasks/task.js";
import { type Draft, endTokensOf, type GeneratingModel, nextTokens, Stops, steeringOf } from "./decoding.js";
import type { Prepared } from "./measurement.js";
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

interface Generated {
  /** Without special tokens. */
  text: string;
  /** Without the end token. */
  ids: number[];
  /** Whether an end token closed it. */
  ended: boolean;
}

/** What a text that has stop strings is counted for, until it proves longer. Most answers are a word or a sentence. */
const LIKELY_TOKENS = 64;
/** On a device: the most rows in a block, since more would take room from keys and values, and the share that those get. */
const [DEVICE_BLOCK_ROWS, DEVICE_CHUNK_SHARE] = [4096, 0.8];

/** `finish` turns what one model wrote into its result. */
export async function prepareGeneration<Result>(
  model: Model,
  name: string,
  contexts: string[],
  writing: Omit<Writing, "sampling">,
  finish: (written: Generated[], isPromptCut: boolean[]) => Result,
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
  return prepareWriting(model, prompts, writing, (written) => finish(written, truncated));
}

/** The prompts must leave room for `maxTokens`. */
export function prepareWriting<Result>(
  { architecture }: Model,
  prompts: PromptTree,
  writing: Writing,
  finish: (written: Generated[]) => Result,
): Prepared<Result> {
  const { maxTokens, stop } = writing;
  const likelyTokens = stop.length > 0 ? Math.min(maxTokens, LIKELY_TOKENS) : maxTokens;
  const cost: Prepared<Result>["cost"] = (models, given) => {
    const { budget, needsFor } = memoryFor(models, prompts, writing, given);
    const { leastBytes } = sweepCost(models, prompts, budget);
    return {
      ...sweepCost(models, prompts, budget, needsFor(likelyTokens)),
      bytes: sweepCost(models, prompts, budget, needsFor(maxTokens)).bytes,
      leastBytes: leastBytes + stateBytes(architecture, budget) * (prompts.longest + maxTokens),
    };
  };
  return {
    cost,
    run(models, given, deliver) {
      const all = models.map((): Generated[] => []);
      const { budget, needsFor, room, mostHeld } = memoryFor(models, prompts, writing, given.backend.budget);
      const [visits, needs] = [visitsOf(models), needsFor(likelyTokens)];
      const blockRows = given.blockRows ?? blockRowsFor(architecture, budget);
      const chunkRows = given.chunkRows ?? chunkRowsFor(architecture, prompts, visits, budget, needs);
      const context = { ...given, blockRows, chunkRows };
      const runBytes = workBytes(budget) - room;
      // For weights: a device's share for them, or most of what the work leaves of main memory.
      const spareBytes =
        budget.memory - workBytes(budget) || Math.min(mostHeld, 0.8 * (budget.memory - cost(models, budget).bytes));
      const stops = new Map<Model, Stops>();
      const observe = (chunk: Chunk): ChunkObserver => {
        const perRow = stateBytes(architecture, budget);
        const left = room - chunk.text.tokens.length * (perRow + rowBytes(architecture, prompts, visits));
        const mostRows = Math.max(maxTokens, Math.floor(Math.min(left, 3 * mostHeld) / perRow));
        const plan = { maxTokens, likelyTokens, mostRows, blockRows, runBytes, spareBytes, stops };
        return generating(models, chunk, writing, plan, context, async (member, written) => {
          for (const [place, { index }] of chunk.text.sequences.entries()) all[member][index] = written[place];
          if (chunk.isLast) await deliver(member, finish(all[member]));
        });
      };
      // The prompts pass each model once, and its steps many times. So the model at hand may push out all others.
      return forward(models, prompts, context, observe, { extraPositions: maxTokens, plan: { weights: [], runBytes } });
    },
  };
}

/** `room` is for a chunk's rows, old and new. `needsFor` takes the length of a text. */
function memoryFor(
  models: readonly Model[],
  prompts: PromptTree,
  { maxTokens, heldBytes }: Writing,
  given: Budget,
): { budget: Budget; room: number; mostHeld: number; needsFor(tokens: number): SweepNeeds } {
  const [{ architecture }] = models;
  const perRow = stateBytes(architecture, given);
  const isDevice = given.memoryFlag === "--device-memory";
  let budget = given;
  if (isDevice) {
    // Every step reads every weight. So they all stay, and the work gets the rest, unless that is too little to run.
    const weightBytes = Math.max(
      ...models.map((model) => sum(allWeightsOf(model).map((own) => keptBytes(own, given)))),
    );
    budget = { ...given, blockRows: DEVICE_BLOCK_ROWS };
    const beside = { ...budget, workShare: 1 - weightBytes / given.memory };
    const least = perRow * (prompts.longest + maxTokens);
    if (beside.workShare > 0 && DEVICE_CHUNK_SHARE * freeBytes(architecture, prompts, beside, {}) > 2 * least)
      budget = beside;
  }
  const chunkShare = isDevice ? DEVICE_CHUNK_SHARE : CHUNK_SHARE;
  const room = chunkShare * freeBytes(architecture, prompts, budget, {});
  const mostHeld = (!isDevice && heldBytes) || Infinity;
  // Equal prompts share their rows, and so a chunk, however many they are. They take turns if they do not all fit.
  const needsFor = (tokens: number): SweepNeeds => {
    const atOnce = Math.max(1, Math.floor(Math.min(room, 3 * mostHeld) / (perRow * tokens)));
    const texts = Math.min(atOnce, prompts.sequences.length / prompts.rowCount);
    return { bytesPerRow: perRow * (1 + texts * tokens), chunkShare };
  };
  return { budget, room, mostHeld, needsFor };
}

/** The sweep goes depth first, so when it reaches a model's output the state is exactly that model's. */
function generating(
  models: readonly Model[],
  { text, rotations }: Chunk,
  writing: Writing,
  plan: StepPlan & { runBytes: number; spareBytes: number; stops: Map<Model, Stops> },
  given: RunContext,
  onWritten: (model: number, written: Generated[]) => Promise<void>,
): ChunkObserver {
  const context = { ...given, progress: noProgress };
  const { backend } = context;
  const { stop, maxTokens, leastTokens, sampling, progress } = writing;
  const tree = new GrowingTree(text, text.sequences.length, plan, rotations, context);
  const outputRows = Int32Array.from(new Set(text.sequences.map(({ lastRow }) => lastRow))).sort();

  return {
    outputRows,
    stateOf: tree.stateOf,
    async onOutput(members, buffer) {
      // Equal weights may come with other end tokens and settings.
      const rulesOf = (model: GeneratingModel): string =>
        JSON.stringify([endTokensOf(model), sampling ?? steeringOf(model), model.turnEnd]);
      for (const alike of groupBy(members, (member) => rulesOf(models[member])).values()) {
        const model = models[alike[0]];
        const stops = cached(plan.stops, model, () => new Stops(model, stop));
        const written = await withWeightsHeld(model, backend, plan.spareBytes, (held) =>
          backend.withPlan({ weights: allWeightsOf(held), runBytes: plan.runBytes }, () => write(held, stops, buffer)),
        );
        for (const member of alike) await onWritten(member, written);
      }
    },
    finish: () => tree.free(),
  };

  /** `buffer` has a row for each of `outputRows`. */
  async function write(model: Model, stops: Stops, buffer: DeviceBuffer): Promise<Generated[]> {
    const endTokens = endTokensOf(model);
    const items = text.sequences.map(({ index, lastRow }) => ({
      promptRow: lastRow,
      prompt: sequenceRows(text, lastRow).map((row) => text.tokens[row]),
      leastTokens,
      random: sampling && randomFor("sample", sampling.seed, sampling.first + index),
      ids: [] as number[],
      rows: [] as number[],
      ended: false,
    }));
    const takeTokens = async (live: typeof items, normed: Normed): Promise<typeof items> => {
      const tokens = await nextTokens(model, normed, live, context);
      for (const [place, item] of live.entries()) {
        item.ended = endTokens.includes(tokens[place]);
        if (!item.ended) item.ids.push(tokens[place]);
      }
      const areDone = await Promise.all(
        live.map(({ ended, ids }) => ended || ids.length === maxTokens || stops.isReached(ids)),
      );
      const leftOf = ({ ended, ids }: (typeof live)[number]): number => maxTokens - ids.length + Number(!ended);
      progress?.advance(sum(live.map((item, place) => (areDone[place] ? leftOf(item) : 1))));
      return live.filter((_, place) => !areDone[place]);
    };
    const places = listOf(Int32Array.from(items, ({ promptRow }) => outputRows.indexOf(promptRow)));
    const { picked } = await backend.run(GATHER, { values: buffer, rows: places });
    const unfinished = await takeTokens(items, { buffer: picked, rows: items.length });
    backend.free(picked);
    await tree.grow(model, unfinished, takeTokens);
    return Promise.all(items.map(async ({ ids, ended }) => ({ text: (await stops.textOf(ids)).text, ids, ended })));
  }
}

/**
 * Runs `work` on the same model, with as many of its tensors in buffers as `bytes` allows. Generation runs every layer
 * once for each token, on few rows, so loading would be most of its time. Experts are left out, and on a device, which
 * keeps weights by itself, all but blends.
 */
async function withWeightsHeld<Given extends Weights, Value>(
  model: Given,
  backend: Backend,
  bytes: number,
  work: (held: Given) => Promise<Value>,
): Promise<Value> {
  const { narrowBytes, memoryFlag } = backend.budget;
  const tensors = new Map(model.tensors);
  const buffers: DeviceBuffer[] = [];
  const ofExperts = new Set(slotsOf(model.architecture).flatMap((slot) => (slot.ofExperts ? slot.name : [])));
  let left = bytes;
  try {
    for (const { localName: name, tensor, isNarrow } of allWeightsOf(model)) {
      const { shape, shift, resident } = tensor;
      const size = (isNarrow ? narrowBytes : 4) * product(shape);
      const isKept = resident?.backend === backend || (memoryFlag === "--device-memory" && !shift);
      if (ofExperts.has(name) || isKept || size > left) continue;
      left -= size;
      const buffer = backend.zeros(shape, { isNarrow });
      buffers.push(buffer);
      await copyInto(backend, tensor, buffer);
      tensors.set(name, residentTensor(backend, buffer, shape));
    }
    return await work({ ...model, tensors });
  } finally {
    backend.free(...buffers);
  }
}
