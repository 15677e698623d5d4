// AdamW and clipping by the global norm, as torch.optim.AdamW and clip_grad_norm_ compute them.
// Plain loops update in place; a graph would have to copy three outputs the size of the weights out and back.
import { memoryTensor } from "../../checkpoint/memory-tensor.js";
import type { Tensor } from "../../checkpoint/tensor.js";
import { InputError } from "../../support/errors.js";
import { sum } from "../../support/lists.js";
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

export class AdamW {
  private readonly tensors: Trained[] = [];
  private stepsTaken = 0;

  constructor(
    parameters: Parameters,
    private readonly settings: StepSettings,
  ) {
    for (const [name, { values, shape, gradient }] of parameters) {
      if (!gradient) continue;
      const [first, second] = [new Float32Array(values.length), new Float32Array(values.length)];
      this.tensors.push({ name, shape, values, gradient, first, second });
    }
  }

  clearGradients(): void {
    for (const { gradient } of this.tensors) gradient.fill(0);
  }

  /** Infinite where a square would overflow float32, as the second moment then could. */
  gradientNorm(): number {
    const squares = sum(this.tensors.map(({ gradient }) => sumOfSquares(gradient)));
    return Math.fround(squares) === Infinity ? Infinity : Math.sqrt(squares);
  }

  update(learningRate: number, gradientNorm: number): void {
    const { beta1, beta2, epsilon, weightDecay, clip } = this.settings;
    this.stepsTaken++;
    const clipping = clip === null ? 1 : Math.min(1, clip / (gradientNorm + 1e-6));
    const correction = Math.sqrt(1 - beta2 ** this.stepsTaken);
    const stepSize = (learningRate * correction) / (1 - beta1 ** this.stepsTaken);
    for (const tensor of this.tensors) {
      // The Trainer of transformers spares biases and norms, which are exactly the tensors with one axis.
      const decay = tensor.shape.length > 1 ? 1 - learningRate * weightDecay : 1;
      updateTensor(tensor, Float64Array.of(clipping, beta1, beta2, epsilon * correction, stepSize, decay));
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

function sumOfSquares(values: Float32Array): number {
  let total = 0;
  for (let index = 0; index < values.length; index++) total += values[index] * values[index];
  return total;
}

/** The factors come in a typed array, so that the loop is compiled once, for doubles, whichever of them are whole. */
function updateTensor({ values, gradient, first, second }: Trained, factors: Float64Array): void {
  const clipping = factors[0];
  const beta1 = factors[1];
  const beta2 = factors[2];
  const epsilon = factors[3];
  const stepSize = factors[4];
  const decay = factors[5];
  for (let index = 0; index < values.length; index++) {
    const slope = gradient[index] * clipping;
    const mean = beta1 * first[index] + (1 - beta1) * slope;
    const square = beta2 * second[index] + (1 - beta2) * slope * slope;
    first[index] = mean;
    second[index] = square;
    values[index] = values[index] * decay - (stepSize * mean) / (Math.sqrt(square) + epsilon);
  }
}
