// LoRA by PEFT's `target_parameters`: on weights that are no linear layers in transformers, the routers and the experts.
import { familyOf } from "../families/families.js";
import { digestOf } from "../support/files.js";
import { range } from "../support/lists.js";
import { reshapedTensor, rowsOfTensor, stackedTensor } from "./derived-tensors.js";
import { loraTensor } from "./lora-tensor.js";
import type { Tensor } from "./tensor.js";

/** In the order in which PEFT wraps them, from the inside out. */
const EXPERT_PARAMETERS = ["gate_up_proj", "down_proj"];

/**
 * The parameter that the factors stored under `module` belong to, if `targets` lists one. PEFT does not store its
 * name: where it adapts both of the experts', the inner one's factors lie under `base_layer`.
 */
export function parameterOf(module: string, targets: readonly string[]): string | undefined {
  const owner = module.replace(/\.base_layer$/, "");
  const listed = (owner.endsWith(".experts") ? EXPERT_PARAMETERS : ["weight"]).filter((parameter) =>
    targets.some((target) => `.${owner}.${parameter}`.endsWith(`.${target}`)),
  );
  return listed.at(owner === module ? -1 : -2);
}

/** Puts a router or experts under `name` as transformers holds them, where the files have other names or one tensor each. */
export function holdAsTransformers(tensors: Map<string, Tensor>, name: string, config: Record<string, unknown>): void {
  const names = familyOf(config)?.expertNames;
  if (!names || tensors.has(name)) return;
  const take = (own: string): Tensor => {
    const tensor = tensors.get(own) as Tensor;
    tensors.delete(own);
    return tensor;
  };
  const stored = name.replace(".mlp.", `.${names.ffn}.`);
  if (tensors.has(stored)) {
    tensors.set(name, take(stored));
    return;
  }
  const [, prefix, parameter] = /^(.+\.experts)\.(\w+)$/.exec(stored) ?? [];
  const roles = parameter === "down_proj" ? [names.down] : [names.gate, names.up];
  const matrices: Tensor[] = [];
  for (let expert = 0; roles.every((role) => tensors.has(`${prefix}.${expert}.${role}.weight`)); expert++)
    matrices.push(...roles.map((role) => take(`${prefix}.${expert}.${role}.weight`)));
  if (matrices.length === 0) return;
  const [height, width] = matrices[0].shape;
  const shape = [matrices.length / roles.length, roles.length * height, width];
  tensors.set(name, reshapedTensor(stackedTensor(matrices), shape));
}

/** `experts` are [E, outputs, inputs]. A is [E·rank, inputs], but B is [outputs, rank·E]: there the experts alternate. */
export function expertsLoraTensor(experts: Tensor, A: Tensor, B: Tensor, rank: number, scale: number): Tensor {
  const [count, height, width] = experts.shape;
  const blockOf = (tensor: Tensor, index: number, rows: number): Tensor =>
    rowsOfTensor(tensor, { start: index * rows, end: (index + 1) * rows });
  const outputsOf = (expert: number): Tensor => ({
    ...reshapedTensor(B, [height, rank]),
    stored: undefined,
    async read(target, firstElement = 0) {
      const all = new Float32Array(target.length * count);
      await B.read(all, firstElement * count);
      for (let at = 0; at < target.length; at++) target[at] = all[at * count + expert];
    },
  });
  const merged = range(count).map((expert) =>
    loraTensor(blockOf(reshapedTensor(experts, [count * height, width]), expert, height), {
      rows: { tensor: outputsOf(expert), rankFirst: false },
      columns: { tensor: blockOf(A, expert, rank), rankFirst: true },
      rank,
      scale,
    }),
  );
  return {
    ...reshapedTensor(stackedTensor(merged), experts.shape),
    digest: async () => digestOf(["experts' lora", await experts.digest(), await A.digest(), await B.digest(), scale]),
  };
}
