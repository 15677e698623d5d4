// Greedy generation. Prompts run through the shared sweep, which keeps each mixer's state; then all items take each
// step together, as new rows of the same tree, so that a layer is read once per step and shots are held once.

import { type Buffers, type DeviceBuffer, spansOf } from "../backend/backend.js";
import { Blocks } from "../engine/blocks.js";
import { blockRowsFor, stateWidth, sweepCost, workBytes } from "../engine/cost.js";
import { type Chunk, type ChunkObserver, forward, type RunContext } from "../engine/forward.js";
import { bestTokens } from "../engine/head.js";
import { runLayers } from "../engine/layer-loop.js";
import { withWeightsHeld } from "../engine/loading.js";
import { PromptTree, type Rows } from "../engine/packed-text.js";
import { type Stage, stagesOf } from "../engine/stages.js";
import { visitsOf } from "../engine/variant-tree.js";
import { longTextLimit } from "../model/architecture.js";
import type { Model } from "../model/model.js";
import { InputError } from "../support/errors.js";
import { groupBy, sum } from "../support/lists.js";
import { silentReporter } from "../support/reporter.js";
import { gradeTexts } from "../tasks/grading.js";
import type { GenerationTask } from "../tasks/task.js";
import { defineMeasurement, type Measurement, type Prepared } from "./measurement.js";
import type { GenerationRecord } from "./records.js";
import { startToken } from "./scoring.js";

/** Where a text ends: after so many tokens, at an end token, or before the first of some strings. */
type Stopping = Pick<GenerationTask, "stop" | "maxTokens">;

/** Keys of generation_config.json with which transformers writes other text than the likeliest, and their idle values. */
const STEERING = {
  repetition_penalty: 1,
  no_repeat_ngram_size: 0,
  num_beams: 1,
  min_length: 0,
  min_new_tokens: 0,
  suppress_tokens: null,
  begin_suppress_tokens: null,
  bad_words_ids: null,
  sequence_bias: null,
  forced_bos_token_id: null,
  forced_eos_token_id: null,
  stop_strings: null,
};

/** A model may name several, such as the end of a turn. */
export function endTokensOf({ tokenizer, config, generation }: Model): unknown[] {
  return [tokenizer.eosId, generation?.settings.eos_token_id ?? config.eos_token_id].flat();
}

export function steeringOf({ generation }: Model): string[] {
  return Object.entries(STEERING).flatMap(([key, idle]) => ((generation?.settings[key] ?? idle) === idle ? [] : key));
}

export interface Texts {
  texts: string[];
  /** For each, whether its prompt was cut from the left. */
  truncated: boolean[];
}

export async function prepareGeneration(
  model: Model,
  name: string,
  contexts: string[],
  stopping: Stopping,
): Promise<Prepared<Texts>> {
  const { architecture } = model;
  const { maxTokens } = stopping;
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
          if (chunk.isLast) await deliver(member, { texts: texts[member], truncated });
        });
      return forward(models, prompts, context, observe, { bytesPerRow, extraPositions: maxTokens });
    },
  };
}

export function generationMeasurement(task: GenerationTask): Measurement<GenerationRecord> {
  return defineMeasurement({
    label: task.name,
    identity: (model) => ["generation", task.digest, endTokensOf(model), ...steeringOf(model)],
    async prepare(first) {
      const { cost, run } = await prepareGeneration(
        first,
        task.name,
        task.items.map((item) => item.context),
        task,
      );
      const recordOf = (model: Model, { texts, truncated }: Texts): GenerationRecord => {
        const written = texts.map((generated, index) => ({ generated, answers: task.items[index].answers }));
        const metrics = gradeTexts(task.metrics, written);
        const matches = metrics.find(({ isAccuracy }) => isAccuracy) ?? gradeTexts(undefined, written)[0];
        const steering = steeringOf(model);
        return {
          kind: "generation",
          items: texts.map((generated, index) => ({ generated, correct: matches.counts[index][0] === 1 })),
          truncated: truncated.filter(Boolean).length,
          ...(task.metrics && { metrics }),
          ...(steering.length > 0 && { steering }),
        };
      };
      return {
        cost,
        run: (models, context, deliver) =>
          run(models, context, (model, texts) => deliver(model, recordOf(models[model], texts))),
      };
    },
  });
}

/** The sweep goes depth first, so when it reaches a variant's output the state is exactly that variant's. */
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
  const stateOf = ({ layer, state }: Stage): Buffers => {
    const allocate = (): Buffers =>
      Object.fromEntries(Object.entries(state).map(([name, width]) => [name, backend.zeros([capacity, width])]));
    states.set(layer, states.get(layer) ?? allocate());
    return states.get(layer) as Buffers;
  };
  const stepContext = { ...context, progress: silentReporter.progress("", 0) };
  const outputRows = Int32Array.from(new Set(text.sequences.map(({ lastRow }) => lastRow))).sort();

  /** Runs the rows from `start` to `end` through every layer, and gives the token that follows each. */
  const takeStep = async (model: Model, start: number, end: number): Promise<Int32Array> => {
    const most = context.blockRows ?? blockRowsFor(model.architecture, backend.budget);
    const spans = spansOf(end - start, most).map((span) => ({ start: start + span.start, end: start + span.end }));
    const blocks = new Blocks(rows, spans, true, rotations, backend);
    let tokens: Int32Array = new Int32Array();
    await runLayers({ ...stepContext, models: [model], visits: visitsOf([model]) }, blocks, {
      stateOf,
      async onOutput(_members, buffer) {
        tokens = await bestTokens(model, { buffer, rows: end - start }, stepContext);
      },
    });
    blocks.free();
    return tokens;
  };

  return {
    outputRows,
    stateOf,
    async onOutput(members, buffer) {
      // Equal weights may come with other end tokens.
      for (const alike of groupBy(members, (member) => endTokensOf(models[member]).join()).values()) {
        const texts = await withWeightsHeld(models[alike[0]], backend, spareBytes, (held) => write(held, buffer));
        for (const member of alike) await onTexts(member, texts);
      }
    },
    finish: () => backend.free(...[...states.values()].flatMap((parts) => Object.values(parts))),
  };

  async function write(model: Model, buffer: DeviceBuffer): Promise<string[]> {
    const first = await bestTokens(model, { buffer, rows: outputRows.length }, stepContext);
    const items = text.sequences.map(({ lastRow }) => ({ lastRow, ids: [] as number[], text: "" }));
    let tokens: Int32Array = Int32Array.from(items, ({ lastRow }) => first[outputRows.indexOf(lastRow)]);
    for (let live = items, used = text.tokens.length; ; ) {
      const unfinished = [];
      for (const [place, item] of live.entries())
        if (await extend(item, tokens[place], model, stopping)) unfinished.push(item);
      live = unfinished;
      if (live.length === 0) break;
      for (const item of live) {
        rows.tokens[used] = item.ids[item.ids.length - 1];
        rows.positions[used] = rows.positions[item.lastRow] + 1;
        rows.parents[used] = item.lastRow;
        item.lastRow = used++;
      }
      tokens = await takeStep(model, used - live.length, used);
    }
    return items.map((item) => item.text);
  }
}

/** Adds a token to an item's text, and says whether more may follow. */
async function extend(
  item: { ids: number[]; text: string },
  token: number,
  model: Model,
  { stop, maxTokens }: Stopping,
): Promise<boolean> {
  if (endTokensOf(model).includes(token)) return false;
  item.ids.push(token);
  const text = await model.tokenizer.decode(item.ids, { skipSpecial: true });
  const end = Math.min(...stop.filter((mark) => mark && text.includes(mark)).map((mark) => text.indexOf(mark)));
  item.text = text.slice(0, end);
  return end === Infinity && item.ids.length < maxTokens;
}
