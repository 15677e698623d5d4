// Texts that grow a token at a time, as new rows of their prompts' tree. So a layer is read once for all of them, and
// shots are held once. The mixers' state has a row for each row of the tree, and takes memory only as texts need it.

import {
  type Budget,
  type Buffers,
  type DeviceBuffer,
  GATHER,
  listOf,
  offsetSpan,
  spansOf,
} from "../backend/backend.js";
import type { Architecture } from "../model/architecture.js";
import type { Weights } from "../model/model.js";
import { cached, mapValues, sum } from "../support/lists.js";
import { Blocks, type Rotations } from "./blocks.js";
import { stateWidth } from "./cost.js";
import { type RunContext, runLayers } from "./forward.js";
import type { Normed } from "./head.js";
import type { Rows } from "./prompt-tree.js";
import { type Stage, stagesOf, type Visit, visitsOf } from "./stages.js";

/** Rows are moved together only so often: room is made for this many steps, and more room by this factor. */
const [STEPS_AHEAD, GROWTH] = [8, 1.5];

/** A text that hangs on a prompt. */
interface Branch {
  readonly promptRow: number;
  /** Its tokens so far, and the rows of those that have been run. */
  readonly ids: number[];
  rows: number[];
}

export interface StepPlan {
  maxTokens: number;
  /** What a branch is counted for until it grows longer. */
  likelyTokens: number;
  /** Of all branches at one time: at least `maxTokens`. */
  mostRows: number;
  blockRows: number;
}

/** For one row. Two more layers' worth are copied while a step attends, or while rows are moved. */
export function stateBytes(architecture: Architecture, { narrowBytes }: Budget): number {
  const sizes = stagesOf(architecture).map((stage) => stateWidth(stage) * (stage.attends ? narrowBytes : 4));
  return sum(sizes) + 2 * Math.max(...sizes);
}

export class GrowingTree {
  private readonly states = new Map<Stage["layer"], { stage: Stage; parts: Buffers }>();
  private readonly visits = new WeakMap<Weights, Visit[]>();
  private readonly promptRows: number;
  /** The prompts' rows come first, and stay for the next model. */
  private rows: Rows;
  private used: number;

  /** `branches` is how many will hang on the prompts. */
  constructor(
    prompts: Rows,
    branches: number,
    private readonly plan: StepPlan,
    private readonly rotations: Rotations,
    private readonly context: RunContext,
  ) {
    this.promptRows = this.used = prompts.tokens.length;
    this.rows = withRoom(prompts, this.used + Math.min(plan.mostRows, branches * plan.likelyTokens));
  }

  /** For the sweep that runs the prompts. */
  stateOf = (stage: Stage): Buffers =>
    cached(this.states, stage.layer, () => ({
      stage,
      parts: mapValues(stage.state, (width) => this.zerosFor(stage, width)),
    })).parts;

  /**
   * Runs the branches, each of which has its first token, until `takeTokens` has dropped them all. That gets a row of
   * output for each, adds its next token, and gives those that go on. Branches that do not fit wait for their turn.
   */
  async grow<Own extends Branch>(
    model: Weights,
    branches: readonly Own[],
    takeTokens: (live: Own[], normed: Normed) => Promise<Own[]>,
  ): Promise<void> {
    this.used = this.promptRows;
    const waiting = branches.toReversed();
    let live: Own[] = [];
    while (live.length + waiting.length > 0) {
      this.admit(live, waiting);
      await this.makeRoom(live, waiting);
      await this.step(model, live, async (normed) => {
        live = await takeTokens(live, normed);
      });
    }
  }

  free(): void {
    this.context.backend.free(...[...this.states.values()].flatMap(({ parts }) => Object.values(parts)));
  }

  /** A branch that has outgrown the guess counts in full, so one that had to wait is seldom stopped again. */
  private claimOf = ({ ids }: Branch): number =>
    this.plan[ids.length > this.plan.likelyTokens ? "maxTokens" : "likelyTokens"];

  private admit(live: Branch[], waiting: Branch[]): void {
    const { claimOf, plan } = this;
    let claimed = sum(live.map(claimOf));
    for (let next = waiting.at(-1); next && claimed + claimOf(next) <= plan.mostRows; next = waiting.at(-1)) {
      claimed += claimOf(next);
      live.push(waiting.pop() as Branch);
    }
  }

  /** Drops the rows of branches that have ended. If that is too little, the last ones give up theirs, and wait. */
  private async makeRoom(live: Branch[], waiting: Branch[]): Promise<void> {
    const { maxTokens, mostRows } = this.plan;
    const capacity = this.rows.tokens.length;
    if (this.used + sum(live.map(({ ids, rows }) => ids.length - rows.length)) <= capacity) return;
    const needOf = (branch: Branch): number => Math.min(this.claimOf(branch), branch.ids.length + STEPS_AHEAD);
    let needed = sum(live.map(needOf));
    while (needed > mostRows) {
      const last = live.pop() as Branch;
      needed -= needOf(last);
      last.rows = [];
      waiting.push(last);
    }
    const room = Math.min(mostRows, Math.ceil(GROWTH * needed), (live.length + waiting.length) * maxTokens);
    await this.moveRows(live, Math.max(capacity, this.promptRows + room));
  }

  private async moveRows(live: Branch[], capacity: number): Promise<void> {
    const { backend } = this.context;
    const kept = Int32Array.from([...Array(this.promptRows).keys(), ...live.flatMap(({ rows }) => rows)]);
    this.rows = withRoom(this.rows, capacity);
    this.used = this.promptRows;
    for (const branch of live) this.addRows(branch, branch.rows.splice(0).length);
    for (const { stage, parts } of this.states.values()) {
      for (const [name, values] of Object.entries(parts)) {
        parts[name] = this.zerosFor(stage, stage.state[name]);
        const picked = backend.view(parts[name], { start: 0, end: kept.length });
        await backend.run(GATHER, { values, rows: listOf(kept) }, { picked });
        backend.free(values);
      }
    }
  }

  /** Until the branch has `count`. */
  private addRows({ promptRow, ids, rows }: Branch, count: number): void {
    const { tokens, positions, parents } = this.rows;
    while (rows.length < count) {
      const [row, parent] = [this.used++, rows.at(-1) ?? promptRow];
      tokens[row] = ids[rows.length];
      positions[row] = positions[parent] + 1;
      parents[row] = parent;
      rows.push(row);
    }
  }

  /** Runs every token that has no row yet: the last of each branch, and all of one that comes back from waiting. */
  private async step(model: Weights, live: Branch[], onOutput: (normed: Normed) => Promise<void>): Promise<void> {
    const start = this.used;
    for (const branch of live) this.addRows(branch, branch.ids.length);
    const spans = spansOf(this.used - start, this.plan.blockRows).map((span) => offsetSpan(span, start));
    const blocks = new Blocks(this.rows, spans, true, this.rotations, this.context.backend);
    const visits = cached(this.visits, model, () => visitsOf([model]));
    const isPlain = this.used - start === live.length;
    await runLayers({ ...this.context, models: [model], visits }, blocks, {
      outputRows: isPlain ? undefined : Int32Array.from(live, ({ rows }) => rows[rows.length - 1]),
      stateOf: this.stateOf,
      onOutput: (_members, buffer) => onOutput({ buffer, rows: live.length }),
    });
    blocks.free();
  }

  private zerosFor({ attends }: Stage, width: number): DeviceBuffer {
    return this.context.backend.zeros([this.rows.tokens.length, width], { isNarrow: attends });
  }
}

function withRoom({ tokens, positions, parents }: Rows, capacity: number): Rows {
  return mapValues({ tokens, positions, parents }, (values) => {
    const longer = new Int32Array(capacity);
    longer.set(values);
    return longer;
  });
}
