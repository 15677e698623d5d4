// AdamW and clipping by the global norm, as torch.optim.AdamW and clip_grad_norm_ compute them. The weights, their
// gradients and both moments live on the backend, in float32 whatever the run's precision.
import {
  type Backend,
  collect,
  copyInto,
  type DeviceBuffer,
  offsetSpan,
  piecesOf,
  type Span,
  scalarOf,
} from "../backend/backend.js";
import { residentTensor, type Tensor } from "../checkpoint/tensor.js";
import type { Program, Value } from "../graph/graph.js";
import { InputError } from "../support/errors.js";
import { mapValues, sum } from "../support/lists.js";

export interface OptimizerSettings {
  beta1: number;
  beta2: number;
  epsilon: number;
  weightDecay: number;
  /** The largest norm of all gradients together. */
  clip: number;
}

interface Trained {
  name: string;
  shape: readonly number[];
  decays: boolean;
  /** The rows that move. The moments have only these. */
  rows: Span;
  /** Of those rows. On a CPU, these fit the cache. */
  pieces: Span[];
  values: DeviceBuffer;
  gradient: DeviceBuffer;
  /** The running means of the gradient and of its square. */
  first: DeviceBuffer;
  second: DeviceBuffer;
}

const SUM_OF_SQUARES: Program = {
  key: "sum of squares",
  build: (graph) =>
    graph.output("total", graph.reduce("ReduceSum", graph.reduce("ReduceSumSquare", graph.input("values"), -1), 0)),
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
    const change = graph.divide(times(first, "minusStepSize"), spread);
    graph.output("new values", graph.add(times(graph.input("values"), "decay"), change));
    graph.output("new first", first);
    graph.output("new second", second);
  },
};

export class AdamW {
  private stepsTaken = 0;

  private constructor(
    private readonly tensors: Trained[],
    private readonly settings: OptimizerSettings,
    private readonly backend: Backend,
  ) {}

  /** Starts from the values of `trained`. Of a tensor in `someRows`, the others neither move nor count in the norm. */
  static async create(
    trained: ReadonlyMap<string, Tensor>,
    decaying: ReadonlySet<string>,
    settings: OptimizerSettings,
    backend: Backend,
    someRows: ReadonlyMap<string, Span> = new Map(),
  ): Promise<AdamW> {
    const tensors = [...trained].map(([name, { shape }]): Trained => {
      const rows = someRows.get(name) ?? { start: 0, end: shape[0] };
      const moving = shape.with(0, rows.end - rows.start);
      const [values, gradient, first, second] = [shape, shape, moving, moving].map((own) => backend.zeros(own));
      const pieces = piecesOf(moving, backend.budget).map((piece) => offsetSpan(piece, rows.start));
      return { name, shape, decays: decaying.has(name), rows, pieces, values, gradient, first, second };
    });
    for (const { name, values } of tensors) await copyInto(backend, trained.get(name) as Tensor, values);
    return new AdamW(tensors, settings, backend);
  }

  /** Live views, by name. */
  weights(): Map<string, Tensor> {
    return new Map(this.tensors.map(({ name, values, shape }) => [name, residentTensor(this.backend, values, shape)]));
  }

  /** Zeroes the sums of the gradients, and gives them by name. */
  clearGradients(): Map<string, DeviceBuffer> {
    for (const { gradient } of this.tensors) this.backend.clear(gradient);
    return new Map(this.tensors.map(({ name, gradient }) => [name, gradient]));
  }

  async gradientNorm(): Promise<number> {
    const { backend } = this;
    const totals: Promise<Record<string, Float32Array>>[] = [];
    for (const { gradient, pieces } of this.tensors) {
      for (const rows of pieces)
        totals.push(collect(backend, await backend.run(SUM_OF_SQUARES, { values: backend.view(gradient, rows) })));
    }
    return Math.sqrt(sum((await Promise.all(totals)).map(({ total }) => total[0])));
  }

  /** Ends when the device has done it. */
  async update(learningRate: number, gradientNorm: number): Promise<void> {
    const { backend } = this;
    const { beta1, beta2, epsilon, weightDecay, clip } = this.settings;
    this.stepsTaken++;
    const clipping = Math.min(1, clip / (gradientNorm + 1e-6));
    const correction = Math.sqrt(1 - beta2 ** this.stepsTaken);
    const numbers = {
      beta1,
      beta2,
      firstShare: clipping * (1 - beta1),
      rootOfSecondShare: clipping * Math.sqrt(1 - beta2),
      epsilon: epsilon * correction,
      minusStepSize: -(learningRate * correction) / (1 - beta1 ** this.stepsTaken),
      decay: 1 - learningRate * weightDecay,
      noDecay: 1,
    };
    const factors = mapValues(numbers, (value) => backend.upload(scalarOf(value)));
    for (const tensor of this.tensors) {
      const decay = tensor.decays ? factors.decay : factors.noDecay;
      for (const rows of tensor.pieces) {
        const [values, gradient] = [tensor.values, tensor.gradient].map((all) => backend.view(all, rows));
        const [first, second] = [tensor.first, tensor.second].map((all) =>
          backend.view(all, offsetSpan(rows, -tensor.rows.start)),
        );
        const into = { "new values": values, "new first": first, "new second": second };
        await backend.run(UPDATE, { ...factors, decay, values, gradient, first, second }, into);
      }
    }
    await backend.read(factors.decay);
    backend.free(...Object.values(factors));
  }

  /** Live views of `NAME.exp_avg` and `NAME.exp_avg_sq` for each trained tensor. */
  state(): Map<string, Tensor> {
    return new Map(this.moments().map(({ key, buffer, shape }) => [key, residentTensor(this.backend, buffer, shape)]));
  }

  async restore(state: ReadonlyMap<string, Tensor>, stepsTaken: number): Promise<void> {
    const refuse = (cause: string): InputError =>
      new InputError(`Cannot resume: ${cause}. Resume with the model and --only of the first run, or start a new one.`);
    const moments = this.moments();
    const keys = new Set(moments.map(({ key }) => key));
    for (const [key, { file }] of state) if (!keys.has(key)) throw refuse(`${file} holds ${key}, which is not trained`);
    const sources = moments.map(({ key, shape }) => {
      const stored = state.get(key);
      if (!stored) throw refuse(`the optimizer's state lacks ${key}`);
      if (String(stored.shape) === String(shape)) return stored;
      throw refuse(`${stored.file} holds ${key} with shape [${stored.shape.join(", ")}], not [${shape.join(", ")}]`);
    });
    for (const [index, { buffer }] of moments.entries()) await copyInto(this.backend, sources[index], buffer);
    this.stepsTaken = stepsTaken;
  }

  /** Under PyTorch's names. */
  private moments(): { key: string; buffer: DeviceBuffer; shape: readonly number[] }[] {
    return this.tensors.flatMap(({ name, shape: whole, rows, first, second }) => {
      const shape = whole.with(0, rows.end - rows.start);
      return [
        { key: `${name}.exp_avg`, buffer: first, shape },
        { key: `${name}.exp_avg_sq`, buffer: second, shape },
      ];
    });
  }
}
