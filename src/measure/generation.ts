// Greedy generation. Prompts run through the shared sweep, which keeps each mixer's state; then all items take each
// step together, as new rows of the same tree, so that a layer is read once per step and shots are held once.
import type { Buffers } from "../backend/backend.js";
import { spansOf } from "../backend/backend.js";
import { Blocks } from "../engine/blocks.js";
import { blockRowsFor, stateWidth, sweepCost } from "../engine/cost.js";
import { type Chunk, type ChunkObserver, forward, type RunContext } from "../engine/forward.js";
import { bestTokens } from "../engine/head.js";
import { runLayers } from "../engine/layer-loop.js";
import { PromptTree, type Rows } from "../engine/packed-text.js";
import { type Stage, stagesOf } from "../engine/stages.js";
import { visitsOf } from "../engine/variant-tree.js";
import type { Model } from "../model/model.js";
import { InputError } from "../support/errors.js";
import { sum } from "../support/lists.js";
import { silentReporter } from "../support/reporter.js";
import type { GenerationTask } from "../tasks/task.js";
import { matchesAnswer } from "../tasks/task.js";
import { defineMeasurement, type Measurement } from "./measurement.js";
import type { GenerationRecord } from "./records.js";
import { startToken } from "./scoring.js";

/** Where a text ends: after so many tokens, at an end token, or before the first of some strings. */
type Stopping = Pick<GenerationTask, "stop" | "maxTokens">;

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
      // Two more layers' worth are copied while a step attends.
      const widths = stagesOf(architecture).map(stateWidth);
      const stateBytes = 4 * (sum(widths) + 2 * Math.max(...widths));
      const bytesPerRow = stateBytes * (1 + (prompts.sequences.length * task.maxTokens) / prompts.rowCount);
      return {
        cost(models, budget) {
          const cost = sweepCost(models, prompts, budget, { bytesPerRow });
          const leastBytes =
            sweepCost(models, prompts, budget).leastBytes + stateBytes * (prompts.longest + task.maxTokens);
          return { ...cost, leastBytes };
        },
        run(models, context, deliver) {
          const texts = models.map((): string[] => []);
          const observe = (chunk: Chunk): ChunkObserver =>
            generating(models, chunk, task, context, async (member, generated) => {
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

/** The sweep goes depth first, so when it reaches a variant's output the state is exactly that variant's. */
function generating(
  models: readonly Model[],
  { text, rotations }: Chunk,
  stopping: Stopping,
  context: RunContext,
  onTexts: (model: number, texts: string[]) => Promise<void>,
): ChunkObserver {
  const { backend } = context;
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
      const model = models[members[0]];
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
      const texts = items.map((item) => item.text);
      for (const member of members) await onTexts(member, texts);
    },
    finish: () => backend.free(...[...states.values()].flatMap((parts) => Object.values(parts))),
  };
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
