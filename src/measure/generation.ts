// Greedy generation. Prompts run through the shared pass, which fills a key-value cache for each; then all items take
// each step together, so that a layer is read once per step.
import { matchesAnswer } from "../data/answers.js";
import type { GenerationTask } from "../data/task.js";
import type { Block, Tile } from "../model/blocks.js";
import { passCost } from "../model/cost.js";
import { embed } from "../model/embed.js";
import { type Chunk, forward, type Observer } from "../model/forward.js";
import { bestTokens } from "../model/head.js";
import type { LayerRunner, Past } from "../model/layer-runner.js";
import { attentionWidths } from "../model/layout.js";
import type { Model } from "../model/model.js";
import { PromptTree, rowsOf } from "../model/packed-text.js";
import { InputError } from "../support/errors.js";
import { range, sum } from "../support/lists.js";
import { defineMeasurement, type Measurement } from "./measurement.js";
import type { GenerationRecord } from "./records.js";
import { startToken } from "./scoring.js";

/** Each item of a step is a tile of its own. */
const ITEMS_PER_RUN = 16;

/** Where a text ends: after so many tokens, at an end token, or before the first of some strings. */
type Stopping = Pick<GenerationTask, "stop" | "maxTokens">;

interface Item {
  promptRows: Int32Array;
  /** By layer. */
  cache: Past[];
}

/** A config may name several, such as the end of a turn. */
function endTokensOf({ tokenizer, config }: Model): unknown[] {
  return [tokenizer.eosId, config.eos_token_id].flat();
}

export function generationMeasurement(task: GenerationTask): Measurement<GenerationRecord> {
  return defineMeasurement({
    label: task.name,
    identity: (model) => ["generation", task.digest, endTokensOf(model)],
    async prepare(model) {
      const { architecture } = model;
      const room = architecture.maxPositions - task.maxTokens;
      if (room < 1) {
        throw new InputError(
          `The task ${task.name} generates up to ${task.maxTokens} tokens, but ${model.name} has only ` +
            `${architecture.maxPositions} positions. Lower max_gen_toks in a YAML task.`,
        );
      }
      const contexts = task.items.map((item) => item.context);
      const encoded = await model.tokenizer.encode(contexts, "prompt");
      const truncated = encoded.filter((ids) => ids.length > room).length;
      const prompts = new PromptTree(encoded.map((ids) => (ids.length > 0 ? ids.slice(-room) : [startToken(model)])));
      const cacheBytes = 8 * architecture.layers.length * attentionWidths(architecture)[1];
      const cachedPositions = sum(prompts.sequences.map((ids) => ids.length + task.maxTokens));
      // Rows of the tree are shared, but each item has a cache of its own; a chunk holds at least one whole item.
      const bytesPerRow = (cacheBytes * cachedPositions) / prompts.rowCount;
      return {
        cost(models, memory) {
          const cost = passCost(models, prompts, memory, { bytesPerRow });
          const leastBytes =
            passCost(models, prompts, memory).leastBytes + cacheBytes * (prompts.longest + task.maxTokens);
          return { ...cost, leastBytes };
        },
        run(models, context, deliver) {
          const texts = models.map((): string[] => []);
          const observe = (chunk: Chunk): Observer =>
            generating(models, chunk, task, async (member, generated) => {
              for (const [place, { index }] of chunk.text.sequences.entries()) texts[member][index] = generated[place];
              if (!chunk.isLast) return;
              const items = texts[member].map((text, index) => ({
                generated: text,
                correct: matchesAnswer(text, task.items[index].answers),
              }));
              await deliver(member, { kind: "generation", items, truncated });
            });
          return forward(models, prompts, context, observe, { bytesPerRow, extraPositions: task.maxTokens });
        },
      };
    },
  });
}

/** The pass goes depth first, so when it reaches a variant's output the caches hold exactly that variant's prompts. */
function generating(
  models: readonly Model[],
  { text, runner }: Chunk,
  stopping: Stopping,
  onTexts: (model: number, texts: string[]) => Promise<void>,
): Observer {
  const { architecture } = runner;
  const { hiddenSize } = architecture;
  const [, width] = attentionWidths(architecture);
  const items = text.sequences.map(({ lastRow }): Item => {
    const promptRows = rowsOf(text, lastRow);
    const allocate = (): Float32Array => new Float32Array((promptRows.length + stopping.maxTokens) * width);
    return { promptRows, cache: architecture.layers.map(() => ({ keys: allocate(), values: allocate() })) };
  });
  const outputRows = Int32Array.from(new Set(text.sequences.map(({ lastRow }) => lastRow))).sort();
  return {
    outputRows,
    onBlock(_members, layer, { start, end }: Block, output) {
      for (const { promptRows, cache } of items) {
        for (const [position, row] of promptRows.entries()) {
          if (row >= start && row < end) copyRow(output, row - start, cache[layer], position, width);
        }
      }
    },
    async onOutput(members, normed) {
      const states = new Float32Array(items.length * hiddenSize);
      for (const [index, { lastRow }] of text.sequences.entries()) {
        const from = outputRows.indexOf(lastRow) * hiddenSize;
        states.set(normed.subarray(from, from + hiddenSize), index * hiddenSize);
      }
      const texts = await continueAll(models[members[0]], items, states, stopping, runner);
      for (const member of members) await onTexts(member, texts);
    },
  };
}

function copyRow(source: Past, row: number, target: Past, position: number, width: number): void {
  target.keys.set(source.keys.subarray(row * width, (row + 1) * width), position * width);
  target.values.set(source.values.subarray(row * width, (row + 1) * width), position * width);
}

async function continueAll(
  model: Model,
  items: Item[],
  promptStates: Float32Array,
  { stop, maxTokens }: Stopping,
  runner: LayerRunner,
): Promise<string[]> {
  const generated = items.map((): number[] => []);
  const texts = items.map(() => "");
  let live = range(items.length);
  let states = promptStates;
  for (let step = 0; live.length > 0; step++) {
    const tokens = await bestTokens(model, states, runner);
    const unfinished: number[] = [];
    for (const [place, index] of live.entries()) {
      if (endTokensOf(model).includes(tokens[place])) continue;
      generated[index].push(tokens[place]);
      const text = await model.tokenizer.decode(generated[index], { skipSpecial: true });
      const end = Math.min(...stop.filter((mark) => mark && text.includes(mark)).map((mark) => text.indexOf(mark)));
      texts[index] = text.slice(0, end);
      if (end === Infinity && step + 1 < maxTokens) unfinished.push(index);
    }
    live = unfinished;
    if (live.length === 0) break;
    const fed = Int32Array.from(live, (index) => generated[index][step]);
    const liveItems = live.map((index) => items[index]);
    states = await takeStep(model, liveItems, fed, step, runner);
  }
  return texts;
}

/** Runs one new token of each item through every layer. Returns their states after the final norm. */
async function takeStep(
  model: Model,
  items: Item[],
  tokens: Int32Array,
  step: number,
  runner: LayerRunner,
): Promise<Float32Array> {
  const { hiddenSize, layers } = model.architecture;
  const [, width] = attentionWidths(model.architecture);
  const positions = Int32Array.from(items, (item) => item.promptRows.length + step);
  const hidden = new Float32Array(items.length * hiddenSize);
  await embed(model, tokens, positions, hidden);
  for (const [layer, { window }] of layers.entries()) {
    const runBlock = await runner.load(model, layer);
    for (let first = 0; first < items.length; first += ITEMS_PER_RUN) {
      const group = items.slice(first, first + ITEMS_PER_RUN);
      const output = await runBlock({
        hidden: hidden.subarray(first * hiddenSize, (first + group.length) * hiddenSize),
        positions: positions.subarray(first, first + group.length),
        tiles: group.map(({ cache }, row) => ({
          tile: stepTile(row, positions[first + row], window),
          past: cache[layer],
        })),
      });
      hidden.set(output.hidden, first * hiddenSize);
      for (const [row, { cache }] of group.entries()) copyRow(output, row, cache[layer], positions[first + row], width);
    }
  }
  await runner.normalize(model, hidden, hidden);
  return hidden;
}

function stepTile(row: number, position: number, window: number | null): Tile {
  const pastStart = window === null ? 0 : Math.max(0, position - window + 1);
  const rows = Int32Array.of(row);
  const mask = new Uint8Array(position - pastStart + 1).fill(1);
  return { queryRows: rows, keyRows: rows, pastStart, pastEnd: position, mask };
}
