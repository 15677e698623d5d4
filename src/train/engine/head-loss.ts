// The head and its cross-entropy. Tokens go in chunks, so that the logits are never whole, and the vocabulary goes in
// blocks, so that no run's arena or outputs hold anything the size of the head.
import type { Architecture } from "../../model/architecture.js";
import { Decoder } from "../../model/decoder.js";
import { ANY_SIZE } from "../../runtime/gradient-rules.js";
import type { Graph } from "../../runtime/graph.js";
import type { Feeds, Runtime } from "../../runtime/runtime.js";
import { Shelf } from "./arrays.js";
import type { Parameter } from "./parameters.js";
import type { TrainingPlan } from "./plan.js";
import { feedOfRows, Stage, type StageGraph } from "./stage.js";

interface VocabularyBlock {
  feeds: Feeds;
  saved: Feeds;
  /** Where its rows of the head lie. */
  elements: [first: number, end: number];
  /** [T]: the log of the sum of the exponentials of its logits. */
  logSums: Float32Array;
}

export class HeadLoss {
  private readonly stage: Stage;
  private readonly shelf = new Shelf();

  /** `tokenCount` is the number of predicted tokens in a whole step, over which the loss is a mean. */
  constructor(
    private readonly architecture: Architecture,
    private readonly head: Parameter,
    private readonly settings: { plan: TrainingPlan; tokenCount: number; trainsBelow: boolean },
    runtime: Runtime,
  ) {
    const shape = [ANY_SIZE, architecture.hiddenSize];
    this.stage = new Stage(runtime, {
      shapes: { input: shape, head: shape },
      passesGradient: false,
      summed: [...(settings.trainsBelow ? ["input"] : []), ...(head.gradient ? ["head"] : [])],
      build: (graph) => buildBlock(graph, architecture),
    });
  }

  /** These rows' share of the step's loss, and its gradient with respect to `normed`, [T, D]. */
  async run(normed: Float32Array, targets: Int32Array): Promise<{ loss: number; gradient: Float32Array }> {
    const { lossChunk } = this.settings.plan;
    const width = this.architecture.hiddenSize;
    const gradient = new Float32Array(normed.length);
    let loss = 0;
    for (let first = 0; first < targets.length; first += lossChunk) {
      const rowsOf = (matrix: Float32Array): Float32Array =>
        matrix.subarray(first * width, (first + lossChunk) * width);
      loss += await this.runChunk(rowsOf(normed), targets.subarray(first, first + lossChunk), rowsOf(gradient));
    }
    return { loss, gradient };
  }

  private async runChunk(normed: Float32Array, targets: Int32Array, gradient: Float32Array): Promise<number> {
    const { tokenCount } = this.settings;
    const { blocks, targetLogitSum } = await this.forward(normed, targets);
    const shifts = new Float32Array(targets.length);
    let nats = -targetLogitSum;
    for (let row = 0; row < targets.length; row++) {
      const largest = blocks.reduce((most, { logSums }) => Math.max(most, logSums[row]), -Infinity);
      const logSum = largest + Math.log(blocks.reduce((all, { logSums }) => all + Math.exp(logSums[row] - largest), 0));
      nats += logSum;
      shifts[row] = logSum + Math.log(tokenCount);
    }
    for (const { feeds, saved, elements } of blocks) {
      const sums = { input: gradient, ...(this.head.gradient && { head: this.head.gradient.subarray(...elements) }) };
      await this.stage.backward({ ...feeds, ...saved, shifts: feedOfRows(shifts, targets.length) }, sums);
    }
    return nats / tokenCount;
  }

  private async forward(
    normed: Float32Array,
    targets: Int32Array,
  ): Promise<{ blocks: VocabularyBlock[]; targetLogitSum: number }> {
    const { vocabularySize, hiddenSize } = this.architecture;
    const { plan, tokenCount } = this.settings;
    const blocks: VocabularyBlock[] = [];
    this.shelf.clear();
    let targetLogitSum = 0;
    for (let first = 0; first < vocabularySize; first += plan.vocabularyBlock) {
      const end = Math.min(vocabularySize, first + plan.vocabularyBlock);
      const holds = (target: number): boolean => target >= first && target < end;
      const elements: [number, number] = [first * hiddenSize, end * hiddenSize];
      const columns = targets.map((target) => (holds(target) ? target - first : 0));
      const pulls = Float32Array.from(targets, (target) => (holds(target) ? -1 / tokenCount : 0));
      const feeds = {
        input: feedOfRows(normed, targets.length),
        head: feedOfRows(this.head.values.subarray(...elements), end - first),
        columns: feedOfRows(columns, targets.length),
        pulls: feedOfRows(pulls, targets.length),
      };
      const { outputs, saved } = await this.stage.forward(feeds);
      for (const [row, target] of targets.entries()) if (holds(target)) targetLogitSum += outputs.picked[row];
      blocks.push({ feeds, saved: this.shelf.hold(saved), elements, logSums: outputs.logSums });
    }
    return { blocks, targetLogitSum };
  }
}

/** The gradient of the logits is (softmax - one-hot) / tokenCount: `shifts` scales the first, `pulls` is the second. */
function buildBlock(graph: Graph, architecture: Architecture): StageGraph {
  const logits = new Decoder(graph, architecture).logits(graph.input("input"), graph.input("head"));
  const columns = graph.input("columns", "int32");
  const [picked, logShare] = [logits, graph.apply("LogSoftmax", [logits])].map((value) =>
    graph.apply("GatherElements", [value, columns], { axis: 1 }),
  );
  graph.output("picked", picked);
  // ReduceLogSumExp is not vectorized, and any one column of LogSoftmax holds the same answer.
  graph.output("logSums", graph.apply("Sub", [picked, logShare]));
  const shares = graph.apply("Exp", [graph.apply("Sub", [logits, graph.input("shifts")])]);
  const seed = graph.apply("ScatterElements", [shares, columns, graph.input("pulls")], { axis: 1, reduction: "add" });
  return { result: logits, seed };
}
