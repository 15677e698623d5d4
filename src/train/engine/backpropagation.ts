// One micro-batch forward and backward, block by block.
import { headName } from "../../model/layout.js";
import type { Model } from "../../model/model.js";
import { release } from "../../runtime/release.js";
import type { Feeds, Runtime } from "../../runtime/runtime.js";
import { releaseFeeds, Shelf } from "./arrays.js";
import { type Block, blocksOf } from "./blocks.js";
import { Embedder } from "./embedder.js";
import { HeadLoss } from "./head-loss.js";
import { heldName, type Parameters, parameterOf } from "./parameters.js";
import type { TrainingPlan } from "./plan.js";
import { feedOfRows } from "./stage.js";
import type { StepSettings } from "./step-settings.js";

/** What a block keeps for its backward run. Without `saved`, it runs forward again first. */
interface Kept {
  block: Block;
  input: Float32Array;
  saved: Feeds | null;
}

export class Backpropagation {
  /** A window's last token predicts nothing, so it is only a target and gets no row. */
  private readonly length: number;
  private readonly embedder: Embedder;
  private readonly blocks: Block[];
  private readonly loss: HeadLoss;
  private readonly shelf = new Shelf();

  constructor(
    model: Model,
    parameters: Parameters,
    { window, batch }: StepSettings,
    private readonly plan: TrainingPlan,
    runtime: Runtime,
  ) {
    const { architecture } = model;
    const length = window - 1;
    this.length = length;
    this.embedder = new Embedder(model, parameters, length);
    this.blocks = blocksOf({
      architecture,
      parameters,
      runtime,
      plan,
      length,
      trainsEmbeddings: this.embedder.isTrained,
    });
    const head = parameterOf(parameters, heldName(model, headName(architecture)));
    const trainsBelow = this.blocks.some((block) => block.runsBackward);
    this.loss = new HeadLoss(architecture, head, { plan, tokenCount: batch * length, trainsBelow }, runtime);
  }

  /** Adds these windows' share of the step's gradients to the parameters' sums, and returns their share of its loss. */
  async run(windows: readonly Int32Array[]): Promise<number> {
    const rows = windows.length * this.length;
    const [ids, targets] = [new Int32Array(rows), new Int32Array(rows)];
    windows.forEach((window, index) => {
      ids.set(window.subarray(0, -1), index * this.length);
      targets.set(window.subarray(1), index * this.length);
    });
    const { normed, kept } = await this.forward(ids);
    const { loss, gradient } = await this.loss.run(normed, targets);
    release(normed);
    await this.backward(ids, kept, gradient);
    return loss;
  }

  private async forward(ids: Int32Array): Promise<{ normed: Float32Array; kept: Kept[] }> {
    const kept: Kept[] = [];
    this.shelf.clear();
    let input = await this.embedder.forward(ids);
    for (const block of this.blocks) {
      const { outputs, saved } = await block.stage.forward(feedsOf(block, input, ids.length));
      const recomputes = kept.length < this.plan.recomputedLayers;
      if (recomputes) releaseFeeds(saved);
      if (block.runsBackward) kept.push({ block, input, saved: recomputes ? null : this.shelf.hold(saved) });
      else release(input);
      input = outputs.output;
    }
    return { normed: input, kept };
  }

  private async backward(ids: Int32Array, kept: Kept[], lossGradient: Float32Array): Promise<void> {
    let gradient = lossGradient;
    for (const entry of kept.toReversed()) {
      const { stage, weights } = entry.block;
      const feeds = feedsOf(entry.block, entry.input, ids.length);
      let { saved } = entry;
      if (!saved) {
        const again = await stage.forward(feeds);
        release(again.outputs.output);
        saved = again.saved;
      }
      const seed = feedOfRows(gradient, ids.length);
      gradient = await stage.backward({ ...feeds, ...saved, seed }, weights.gradients);
      releaseFeeds({ seed, input: feeds.input, ...(entry.saved ? {} : saved) });
    }
    if (this.embedder.isTrained) this.embedder.backward(ids, gradient);
    release(gradient);
  }
}

function feedsOf(block: Block, input: Float32Array, rows: number): Feeds {
  return { ...block.feeds(rows), input: feedOfRows(input, rows) };
}
