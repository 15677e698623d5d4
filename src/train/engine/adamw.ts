// AdamW and clipping by the global norm, as torch.optim.AdamW and clip_grad_norm_ compute them.
// As graphs on chunks that fit the cache: they take less than half the time of plain loops.
import { memoryTensor } from "../../checkpoint/memory-tensor.js";
import type { Tensor } from "../../checkpoint/tensor.js";
import type { Value } from "../../runtime/graph.js";
import { type Feed, type Program, Runtime } from "../../runtime/runtime.js";
import { InputError } from "../../support/errors.js";
import { range, sum } from "../../support/lists.js";
import type { Parameters } from "./parameters.js";
import type { StepSettings } from "./step-settings.js";

interface Trained {
  name: string;
  shape: readonly number[];
  values: Float32Array;
  gradient: Float32Array;
  /** The running means of the gradient and of its square. */
  first: Float32Array;
  second: Float32Array;
}

const CHUNK_ELEMENTS = 2 ** 18;

const SUM_OF_SQUARES: Program = {
  key: "sum of squares",
  build(graph) {
    graph.output("byRow", graph.apply("ReduceSumSquare", [graph.input("values"), graph.integers([-1])]));
  },
};

const UPDATE: Program = {
  key: "adamw",
  build(graph) {
    const times = (value: Value, factor: string): Value => graph.multiply(value, graph.input(factor));
    const gradient = graph.input("gradient");
    const first = graph.add(times(graph.input("first"), "beta1"), times(gradient, "firstShare"));
    const scaled = times(gradient, "rootOfSecondShare");
    const second = graph.add(times(graph.input("second"), "beta2"), graph.multiply(scaled, scaled));
    const spread = graph.add(graph.apply("Sqrt", [second]), graph.input("epsilon"));
    const change = graph.apply("Div", [times(first, "stepSize"), spread]);
    graph.output("new values", graph.apply("Sub", [times(graph.input("values"), "decay"), change]));
    graph.output("new first", first);
    graph.output("new second", second);
  },
};

export class AdamW {
  /** The values lie in main memory, whichever device runs the model. */
  private readonly runtime: Runtime;
  private readonly tensors: Trained[] = [];
  private stepsTaken = 0;

  constructor(
    parameters: Parameters,
    private readonly settings: StepSettings,
    threads: number,
  ) {
    this.runtime = new Runtime({ threads });
    for (const [name, { values, shape, gradient }] of parameters) {
      if (!gradient) continue;
      const [first, second] = [new Float32Array(values.length), new Float32Array(values.length)];
      this.tensors.push({ name, shape, values, gradient, first, second });
    }
  }

  clearGradients(): void {
    for (const { gradient } of this.tensors) gradient.fill(0);
  }

  async gradientNorm(): Promise<number> {
    let squares = 0;
    for (const { gradient, shape } of this.tensors) {
      squares += sum((await this.runtime.run(SUM_OF_SQUARES, { values: { values: gradient, shape } })).byRow);
    }
    return Math.sqrt(squares);
  }

  async update(learningRate: number, gradientNorm: number): Promise<void> {
    const { beta1, beta2, epsilon, weightDecay, clip } = this.settings;
    this.stepsTaken++;
    const clipping = Math.min(1, clip / (gradientNorm + 1e-6));
    const correction = Math.sqrt(1 - beta2 ** this.stepsTaken);
    const factors = {
      beta1: scalar(beta1),
      beta2: scalar(beta2),
      firstShare: scalar(clipping * (1 - beta1)),
      rootOfSecondShare: scalar(clipping * Math.sqrt(1 - beta2)),
      epsilon: scalar(epsilon * correction),
      stepSize: scalar((learningRate * correction) / (1 - beta1 ** this.stepsTaken)),
    };
    for (const { shape, values, gradient, first, second } of this.tensors) {
      // The Trainer of transformers spares biases and norms, which are exactly the tensors with one axis.
      const decay = scalar(shape.length > 1 ? 1 - learningRate * weightDecay : 1);
      for (const chunk of chunksOf(values)) {
        const changing = { values: chunk(values), first: chunk(first), second: chunk(second) };
        const into = { "new values": changing.values, "new first": changing.first, "new second": changing.second };
        await this.runtime.run(UPDATE, { ...factors, ...changing, decay, gradient: chunk(gradient) }, into);
      }
    }
  }

  state(): Map<string, Tensor> {
    return new Map(this.moments().map(({ key, values, shape }) => [key, memoryTensor(values, shape)]));
  }

  async restore(state: ReadonlyMap<string, Tensor>, stepsTaken: number): Promise<void> {
    const refuse = (cause: string): InputError =>
      new InputError(`Cannot resume: ${cause}. Resume with the model and --only of the first run, or start a new one.`);
    if (!Number.isInteger(stepsTaken) || stepsTaken < 0) throw refuse(`${stepsTaken} is not a number of steps`);
    const moments = this.moments();
    const keys = new Set(moments.map(({ key }) => key));
    for (const [key, { file }] of state) if (!keys.has(key)) throw refuse(`${file} holds ${key}, which is not trained`);
    const sources = moments.map(({ key, shape }) => {
      const stored = state.get(key);
      if (!stored) throw refuse(`the optimizer's state lacks ${key}`);
      if (String(stored.shape) === String(shape)) return stored;
      throw refuse(`${stored.file} holds ${key} with shape [${stored.shape.join(", ")}], not [${shape.join(", ")}]`);
    });
    for (const [index, { values }] of moments.entries()) await sources[index].read(values);
    this.stepsTaken = stepsTaken;
  }

  /** Under PyTorch's names. */
  private moments(): { key: string; values: Float32Array; shape: readonly number[] }[] {
    return this.tensors.flatMap(({ name, shape, first, second }) => [
      { key: `${name}.exp_avg`, values: first, shape },
      { key: `${name}.exp_avg_sq`, values: second, shape },
    ]);
  }
}

function scalar(value: number): Feed {
  return { values: Float32Array.of(value), shape: [] };
}

/** Each gives one chunk of any array as long as `whole`. */
function chunksOf(whole: Float32Array): ((array: Float32Array) => Feed & { values: Float32Array })[] {
  return range(Math.ceil(whole.length / CHUNK_ELEMENTS)).map((index) => (array) => {
    const values = array.subarray(index * CHUNK_ELEMENTS, (index + 1) * CHUNK_ELEMENTS);
    return { values, shape: [values.length] };
  });
}
