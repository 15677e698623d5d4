// Seeded weights that are made as they are read, so that a model of any size is written in little memory.
import { digestOfTensor, type Tensor } from "../../dist/checkpoint/tensor.js";
import { architectureOf } from "../../dist/model/architecture.js";
import { slotsOf } from "../../dist/model/layout.js";
import type { Model } from "../../dist/model/model.js";
import { Random } from "../../dist/support/random.js";
import { SHAPES } from "./shapes.js";

/** Drawing billions of values would take longer than the benchmark. With a prime period, no two rows are equal. */
const PERIOD = 1_000_003;
const source = new Random(0);
const NOISE = Float32Array.from({ length: PERIOD }, () => 0.02 * source.normal());

function fillWithNoise(target: Float32Array, offset: number): void {
  for (let done = 0; done < target.length; ) {
    const start = (offset + done) % PERIOD;
    const piece = NOISE.subarray(start, start + target.length - done);
    target.set(piece, done);
    done += piece.length;
  }
}

function madeTensor({ shape, dtype }: Pick<Tensor, "shape" | "dtype">, read: Tensor["read"]): Tensor {
  const tensor: Tensor = { shape, dtype, file: "generated", read, digest: () => digestOfTensor(tensor) };
  return tensor;
}

/** In BF16. Norms are ones, and all else is normal with a deviation of 0.02. */
export function randomModel(name: string, seed: number, layers?: number): Omit<Model, "tokenizer"> {
  const config = {
    ...SHAPES[name],
    bos_token_id: 0,
    eos_token_id: 0,
    spare_rows_are_padding: true,
    ...(layers && { num_hidden_layers: layers }),
  };
  const { tied, ...architecture } = architectureOf(config, name);
  const random = new Random(seed);
  const slots = slotsOf(architecture).filter(({ component }) => !tied || component !== "head");
  const tensors = slots.map(({ name: slot, shape, component }): [string, Tensor] => {
    const offset = random.below(PERIOD);
    const read: Tensor["read"] = async (target, first = 0) => {
      if (component === "norms" || component === "final-norm") target.fill(1);
      else fillWithNoise(target, offset + first);
    };
    return [slot, madeTensor({ shape, dtype: "BF16" }, read)];
  });
  return { name, config, architecture, tensors: new Map(tensors) };
}

/** Every weight moves by about 2% of itself. */
export function perturbed(model: Model, seed: number): Model {
  const random = new Random(seed);
  const tensors = [...model.tensors].map(([name, tensor]): [string, Tensor] => {
    const offset = random.below(PERIOD);
    const read: Tensor["read"] = async (target, first = 0) => {
      await tensor.read(target, first);
      const noise = new Float32Array(target.length);
      fillWithNoise(noise, offset + first);
      for (let index = 0; index < target.length; index++) target[index] *= 1 + noise[index];
    };
    return [name, madeTensor(tensor, read)];
  });
  return { ...model, tensors: new Map(tensors) };
}
