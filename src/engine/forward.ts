// The forward sweep: all of a tree of prompts through all of a tree of models, in chunks that fit the memory.

import {
  type Backend,
  type Buffers,
  COPY,
  type DeviceBuffer,
  GATHER,
  type Inputs,
  listOf,
  loadInTurn,
  type Span,
  spansOf,
  type Wanted,
} from "../backend/backend.js";
import type { Program } from "../graph/graph.js";
import { longTextLimit } from "../model/architecture.js";
import type { Weights } from "../model/model.js";
import { cached, groupBy, mapValues, range } from "../support/lists.js";
import type { Progress } from "../support/reporter.js";
import { Blocks, Rotations } from "./blocks.js";
import { runStage } from "./composite.js";
import { blockRowsFor, chunkRowsFor, type SweepNeeds } from "./cost.js";
import { embed, lookupsOf } from "./embed.js";
import type { PackedText, PromptTree } from "./prompt-tree.js";
import {
  allWeightsOf,
  copiesNeeded,
  type Stage,
  type StageForm,
  stageProgram,
  type Visit,
  visitsOf,
  weightsOf,
} from "./stages.js";

export interface RunContext {
  backend: Backend;
  /** Advances by floating-point operations. */
  progress: Progress;
  /** The most rows in a chunk, and in a block. Default: what suits the backend and fits its memory. */
  chunkRows?: number;
  blockRows?: number;
  /** Where a measure may keep what does not fit in memory. Default: the temporary folder. */
  scratchFolder?: string;
}

export interface Chunk {
  text: PackedText;
  isLast: boolean;
  rotations: Rotations;
}

export interface ChunkObserver extends Observer {
  /** Called when every model has passed the chunk. */
  finish?(): void | Promise<void>;
}

/** All models must have one architecture. */
export async function forward(
  models: readonly Weights[],
  prompts: PromptTree,
  context: RunContext,
  observe: (chunk: Chunk) => ChunkObserver,
  needs: SweepNeeds = {},
): Promise<void> {
  const { backend, progress } = context;
  const { architecture } = models[0];
  const visits = visitsOf(models);
  const chunkRows = context.chunkRows ?? chunkRowsFor(architecture, prompts, visits, backend.budget, needs);
  const blockRows = context.blockRows ?? blockRowsFor(architecture, backend.budget);
  let sequencesLeft = prompts.sequences.length;
  await backend.withPlan(needs.plan ?? { weights: models.flatMap(allWeightsOf) }, async () => {
    for (const { tree, indices } of prompts.splitAt(longTextLimit(architecture))) {
      const rotations = new Rotations(backend, tree.longest + (needs.extraPositions ?? 0));
      for (const text of tree.chunks(chunkRows)) {
        for (const sequence of text.sequences) sequence.index = indices[sequence.index];
        sequencesLeft -= text.sequences.length;
        const observer = observe({ text, isLast: sequencesLeft === 0, rotations });
        const blocks = new Blocks(text, spansOf(text.tokens.length, blockRows), !!observer.stateOf, rotations, backend);
        await runLayers({ models, visits, backend, progress }, blocks, observer);
        blocks.free();
        await observer.finish?.();
      }
      rotations.free();
    }
  });
}

// The one loop over a model's layers: load a stage, pass the blocks of a chunk through it, go on to the next, down the
// tree of models. Measures, generation and the first half of the backward sweep all run it, as its observers.

/** What a caller wants from one chunk. `members` are indices of models. Buffers are valid only during the call. */
interface Observer {
  /** If only some rows of the output are needed: those, ascending. From the last mixer on, the others are skipped. */
  outputRows?: Int32Array;
  /** What to ask of a layer's FFN, and the inputs that this takes for a block. */
  tapOf?(
    layer: number,
  ): { form: Pick<StageForm, "sumsNeurons" | "probesGates">; inputs(block: Span): Inputs } | undefined;
  /** Where the blocks keep all their state: a stage's, by name, with a row for each row of the text. */
  stateOf?(stage: Stage): Buffers;
  /** A program to run in place of the stage's own, for blocks that need no state. */
  programOf?(stage: Stage): Program | undefined;
  /** `input` is [T, D]. */
  beforeStage?(stage: Stage, input: DeviceBuffer): Promise<void>;
  /** Gets a run's outputs besides the residual stream and the state, if there are any, and frees them. */
  onBlock?(members: number[], stage: Stage, block: Span, outputs: Buffers): void | Promise<void>;
  /** [T, D], after every layer but the last. */
  onLayer?(members: number[], layer: number, hidden: DeviceBuffer): Promise<void>;
  /** The last layer's output after the final norm: [T, D], or one row for each of `outputRows`. */
  onOutput?(members: number[], normed: DeviceBuffer): Promise<void>;
}

interface Sweep {
  models: readonly Weights[];
  visits: readonly Visit[];
  backend: Backend;
  /** Advances by floating-point operations. */
  progress: Progress;
}

/** The activations hold the rows of the text from its first block on. */
export async function runLayers(sweep: Sweep, blocks: Blocks, observer: Observer): Promise<void> {
  const { models, visits, backend } = sweep;
  const { hiddenSize, layers } = models[0].architecture;
  const { whole } = blocks;
  const copies = range(copiesNeeded(visits)).map(() => backend.zeros([whole.end - whole.start, hiddenSize]));
  const runner = new StageRunner(sweep, blocks, observer);
  const wantedBy = ({ members, stage }: Visit): Wanted[] => weightsOf(models[members[0]], stage);
  for await (const [visit, weights] of loadInTurn(backend, visits, wantedBy, blocks.spans.length)) {
    const { stage, members, from, to } = visit;
    if (!stage) {
      const rowsOf = (all: Int32Array): Int32Array => all.subarray(whole.start, whole.end);
      const lookups = lookupsOf(models[members[0]], rowsOf(blocks.text.tokens), rowsOf(blocks.text.positions));
      for (const [own, tables] of groupBy(lookups, (table) => table.sharedAs)) {
        await embed(tables, own ? blocks.shared.rowsOf(own) : copies[to], backend);
      }
      continue;
    }
    await observer.beforeStage?.(stage, copies[from]);
    if (stage.layer === null && !observer.onOutput) continue;
    const rows = await runner.run(stage, members, weights, copies[from], copies[to]);
    if (stage.layer === null) await observer.onOutput?.(members, backend.view(copies[to], { start: 0, end: rows }));
    else if (stage.endsLayer && stage.layer < layers.length - 1)
      await observer.onLayer?.(members, stage.layer, copies[to]);
  }
  runner.free();
  backend.free(...copies);
}

class StageRunner {
  /** By the name and width of a part of the state. Every stage is done with its stack when it ends. */
  private readonly stacks = new Map<string, DeviceBuffer>();

  constructor(
    private readonly sweep: Sweep,
    private readonly blocks: Blocks,
    private readonly observer: Observer,
  ) {}

  /** `output` may be `input`. Returns the number of rows written. */
  async run(
    stage: Stage,
    members: number[],
    weights: Buffers,
    input: DeviceBuffer,
    output: DeviceBuffer,
  ): Promise<number> {
    const { blocks, observer } = this;
    const { backend, models, progress } = this.sweep;
    const model = models[members[0]];
    const { architecture } = models[0];
    const lastLayer = architecture.layers.length - 1;
    const isLate = (stage.layer ?? lastLayer) === lastLayer && stage.sublayers[0]?.role !== "prelude";
    const wanted = isLate ? observer.outputRows : undefined;
    const given = observer.programOf?.(stage);
    const tap = stage.hasFfn ? observer.tapOf?.(stage.layer ?? 0) : undefined;
    const form: StageForm = {
      carriesState: stage.mixes && !given,
      ...(stage.attends && blocks.keepsAllState && { appendsState: true }),
      keepsRows: stage.mixes && !!wanted,
      ...tap?.form,
    };
    const program = given ?? stageProgram(architecture, stage, form);
    const longest = Math.max(...blocks.spans.map(({ start, end }) => end - start));
    const spans = wanted && !stage.mixes ? spansOf(wanted.length, longest) : blocks.spans;
    const [{ start: first }] = spans;
    let written = 0;
    for (const block of spans) {
      const { start, end } = block;
      const kept = form.keepsRows
        ? wanted?.filter((row) => row >= start && row < end).map((row) => row - start)
        : undefined;
      const sharedRows = await this.sharedRows(stage, block, stage.mixes ? undefined : wanted);
      const inputs: Inputs = {
        ...weights,
        ...sharedRows,
        ...tap?.inputs(block),
        input: backend.view(input, { start: start - first, end: end - first }),
      };
      const rows = kept?.length ?? end - start;
      const place = backend.view(output, { start: written, end: written + rows });
      // Where an FFN has no norm before it, a probe reads the input itself, and perhaps after `hidden` is written.
      const into: Buffers = rows > 0 && !form.probesGates ? { hidden: place } : {};
      Object.assign(into, blocks.shared.named(stage.sharedOutputs, block));
      // A block with no wanted row still has state to hand on, and its graph needs one query.
      const queries = kept?.length === 0 ? Int32Array.of(0) : kept;
      if (stage.mixes) Object.assign(inputs, await blocks.mixerInputs(block, architecture, stage.layer ?? 0, queries));
      const state = form.carriesState ? this.stateOf(stage) : {};
      for (const [name, all] of Object.entries(state)) {
        inputs[`past ${name}`] = backend.view(all, { start: 0, end: blocks.pastCount(block) });
        if (blocks.keepsAllState) into[`state ${name}`] = backend.view(all, block);
      }
      const { hidden: apart, ...outputs } = await runStage(program, { model, stage, blocks, block, inputs, into });
      backend.free(...Object.values(sharedRows));
      if (apart && rows > 0) await backend.run(COPY, { values: apart }, { copy: place });
      if (apart) backend.free(apart);
      if (!blocks.keepsAllState) await this.handOn(block, state, outputs);
      if (Object.keys(outputs).length > 0) await observer.onBlock?.(members, stage, block, outputs);
      written += rows;
      progress.advance((end - start) * stage.cost.flops);
    }
    return written;
  }

  free(): void {
    this.sweep.backend.free(...this.stacks.values());
  }

  /** With `wanted`, the block is a span of those rows. */
  private async sharedRows({ sharedInputs }: Stage, block: Span, wanted?: Int32Array): Promise<Buffers> {
    const { shared, backend, whole } = this.blocks;
    if (!wanted) return shared.named(sharedInputs, block);
    const rows = listOf(wanted.subarray(block.start, block.end).map((row) => row - whole.start));
    const buffers: Buffers = {};
    for (const [name, own] of Object.entries(sharedInputs)) {
      buffers[name] = (await backend.run(GATHER, { values: shared.rowsOf(own), rows })).picked;
    }
    return buffers;
  }

  private stateOf(stage: Stage): Buffers {
    if (this.observer.stateOf) return this.observer.stateOf(stage);
    return mapValues(stage.state, (width, name) => {
      const deepest = Math.max(...this.blocks.spans.map((block) => this.blocks.pastCount(block)));
      return cached(this.stacks, `${name} ${width}`, () => this.sweep.backend.zeros([deepest, width]));
    });
  }

  /** Puts the ancestors of the next block's first row on the stacks, and takes the state out of `outputs`. */
  private async handOn(block: Span, stacks: Buffers, outputs: Buffers): Promise<void> {
    const { backend } = this.sweep;
    for (const [name, stack] of Object.entries(stacks)) {
      const values = outputs[`state ${name}`];
      const rows = this.blocks.handedOn(block);
      if (rows.length > 0) {
        const start = this.blocks.text.positions[block.start + rows[0]];
        await backend.run(
          GATHER,
          { values, rows: listOf(rows) },
          { picked: backend.view(stack, { start, end: start + rows.length }) },
        );
      }
      backend.free(values);
      delete outputs[`state ${name}`];
    }
  }
}
