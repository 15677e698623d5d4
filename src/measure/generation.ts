// Greedy generation. Prompts run through the shared sweep, which keeps each mixer's state; then all items take each
// step together, as new rows of the same tree, so that a layer is read once per step and shots are held once.

import { type Backend, type Buffers, copyInto, type DeviceBuffer, offsetSpan, spansOf } from "../backend/backend.js";
import { residentTensor } from "../checkpoint/tensor.js";
import { Blocks } from "../engine/blocks.js";
import { blockRowsFor, stateWidth, sweepCost, workBytes } from "../engine/cost.js";
import { type Chunk, type ChunkObserver, forward, type RunContext, runLayers } from "../engine/forward.js";
import { PromptTree, type Rows, sequenceRows } from "../engine/prompt-tree.js";
import { type Stage, stagesOf, visitsOf } from "../engine/stages.js";
import { longTextLimit } from "../model/architecture.js";
import { slotsOf } from "../model/layout.js";
import type { Model, Weights } from "../model/model.js";
import { InputError } from "../support/errors.js";
import { cached, groupBy, mapValues, product, sum } from "../support/lists.js";
import { silentReporter } from "../support/reporter.js";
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

/** Where a text ends: after so many tokens, at an end token, or before the first of some strings. */
type Stopping = Pick<GenerationTask, "stop" | "maxTokens">;

/** `finish` turns the texts of one model into its result. */
export async function prepareGeneration<Result>(
  model: Model,
  name: string,
  contexts: string[],
  stopping: Stopping,
  finish: (texts: string[], isPromptCut: boolean[]) => Result,
): Promise<Prepared<Result>> {
  const { architecture } = model;
  const { maxTokens } = stopping;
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
  // Two more layers' worth are copied while a step attends.
  const widths = stagesOf(architecture).map(stateWidth);
  const stateBytes = 4 * (sum(widths) + 2 * Math.max(...widths));
  const bytesPerRow = stateBytes * (1 + (prompts.sequences.length * maxTokens) / prompts.rowCount);
  return {
    cost(models, budget) {
      const cost = sweepCost(models, prompts, budget, { bytesPerRow });
      const leastBytes = sweepCost(models, prompts, budget).leastBytes + stateBytes * (prompts.longest + maxTokens);
      return { ...cost, leastBytes };
    },
    run(models, context, deliver) {
      const texts = models.map((): string[] => []);
      const { budget } = context.backend;
      const spareBytes = 0.8 * (workBytes(budget) - sweepCost(models, prompts, budget, { bytesPerRow }).bytes);
      const observe = (chunk: Chunk): ChunkObserver =>
        generating(models, chunk, stopping, { ...context, spareBytes }, async (member, generated) => {
          for (const [place, { index }] of chunk.text.sequences.entries()) texts[member][index] = generated[place];
          if (chunk.isLast) await deliver(member, finish(texts[member], truncated));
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
  stopping: Stopping,
  context: RunContext & { spareBytes: number },
  onTexts: (model: number, texts: string[]) => Promise<void>,
): ChunkObserver {
  const { backend, spareBytes } = context;
  const capacity = text.tokens.length + text.sequences.length * stopping.maxTokens;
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
        JSON.stringify([endTokensOf(model), steeringOf(model), model.turnEnd]);
      for (const alike of groupBy(members, (member) => rulesOf(models[member])).values()) {
        const texts = await withWeightsHeld(models[alike[0]], backend, spareBytes, (held) => write(held, buffer));
        for (const member of alike) await onTexts(member, texts);
      }
    },
    finish: () => backend.free(...[...states.values()].flatMap((parts) => Object.values(parts))),
  };

  async function write(model: Model, buffer: DeviceBuffer): Promise<string[]> {
    const { stop, maxTokens } = stopping;
    const stops = { all: stopsOf(model, stop), special: await specialStopsOf(model, stop), maxTokens };
    const blank = Array.from(outputRows, (row) => ({ prompt: promptAt(row), ids: [] }));
    const first = await nextTokens(model, { buffer, rows: outputRows.length }, blank, stepContext);
    const items = text.sequences.map(({ lastRow }) => ({
      lastRow,
      prompt: promptAt(lastRow),
      ids: [] as number[],
      text: "",
    }));
    let tokens: Int32Array = Int32Array.from(items, ({ lastRow }) => first[outputRows.indexOf(lastRow)]);
    for (let live = items, used = text.tokens.length; ; ) {
      const unfinished = [];
      for (const [place, item] of live.entries())
        if (await extend(item, tokens[place], model, stops)) unfinished.push(item);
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
    return items.map((item) => item.text);
  }
}

/** Adds a token to an item's text, and says whether more may follow. */
async function extend(
  item: { ids: number[]; text: string },
  token: number,
  model: Model,
  { all, special, maxTokens }: { all: string[]; special: string[]; maxTokens: number },
): Promise<boolean> {
  if (endTokensOf(model).includes(token)) return false;
  item.ids.push(token);
  const text = await model.tokenizer.decode(item.ids, { skipSpecial: true });
  const end = Math.min(...all.filter((mark) => text.includes(mark)).map((mark) => text.indexOf(mark)));
  item.text = text.slice(0, end);
  const spelled = special.length > 0 ? await model.tokenizer.decode(item.ids) : "";
  return end === Infinity && !special.some((mark) => spelled.includes(mark)) && item.ids.length < maxTokens;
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
