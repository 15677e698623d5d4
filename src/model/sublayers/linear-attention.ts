// Linear attention by the gated delta rule. A short convolution makes each row's queries, keys and values; the row then
// corrects what a fading memory holds under its key, and reads that memory with its query.
import type { Value } from "../../graph/graph.js";
import { sum } from "../../support/lists.js";
import type { Architecture, DeltaSettings } from "../architecture.js";
import {
  type Modules,
  type Outputs,
  plainSlot,
  type Sublayer,
  slotsInto,
  slotsOutOf,
  type Wiring,
} from "./sublayer.js";

const MODULE = "linear_attn";
/** Added to the squared length of a query or a key. */
const LENGTH_EPSILON = 1e-6;

const settingsOf = ({ delta }: Architecture): DeltaSettings => delta as DeltaSettings;

/** Of the queries, the keys and the values. */
function widthsOf({ keyHeads, keySize, valueHeads, valueSize }: DeltaSettings): number[] {
  return [keyHeads * keySize, keyHeads * keySize, valueHeads * valueSize];
}

export const linearAttention: Sublayer = {
  role: "mixer",
  norms: ({ family }) => [family.modules.beforeAttention, family.modules.afterAttention],

  slots(architecture) {
    const settings = settingsOf(architecture);
    const { keyHeads, keySize, valueHeads, valueSize, taps } = settings;
    const keys: Outputs = { kind: "key-value head", count: keyHeads, size: keySize };
    const values: Outputs = { kind: "head", count: valueHeads, size: valueSize };
    const inputs = { qkv: [keys, keys, values], z: [values], b: [{ ...values, size: 1 }], a: [{ ...values, size: 1 }] };
    const channels = sum(widthsOf(settings));
    return [
      ...Object.entries(inputs).flatMap(([name, roles]) =>
        slotsInto(architecture, [`${MODULE}.in_proj_${name}`], roles, "attention"),
      ),
      ...slotsOutOf(architecture, `${MODULE}.out_proj`, values, "attention"),
      plainSlot(`${MODULE}.conv1d.weight`, [channels, taps], "attention", { storedShape: [channels, 1, taps] }),
      plainSlot(`${MODULE}.A_log`, [valueHeads], "attention", {
        initial: (uniform) => Math.log(0.01 + 15.99 * uniform),
        decays: true,
      }),
      plainSlot(`${MODULE}.dt_bias`, [valueHeads], "attention", { initial: () => 1 }),
      plainSlot(`${MODULE}.norm.weight`, [valueSize], "attention", { initial: () => 1 }),
    ];
  },

  /** The memory after any row follows from these of its ancestors, so a prompt may branch anywhere. */
  state(architecture) {
    const settings = settingsOf(architecture);
    const widths = widthsOf(settings);
    return { channels: sum(widths), keys: widths[1], corrections: widths[2], decays: settings.valueHeads };
  },

  /** Without the products between queries and keys. */
  cost(architecture) {
    const settings = settingsOf(architecture);
    const widths = widthsOf(settings);
    const products = sum(widths) + 2 * widths[2] + 2 * settings.valueHeads;
    return {
      flops: 2 * architecture.hiddenSize * products,
      workWidth: (2 * settings.taps + 2) * sum(widths) + 4 * widths[2],
      savedWidth: products + widths[2] + architecture.hiddenSize,
    };
  },

  form: () => "delta",

  build(modules, _layer, input, wiring) {
    const { graph, architecture } = modules;
    const settings = settingsOf(architecture);
    const { keyHeads, keySize, valueHeads, valueSize } = settings;
    const project = (rows: Value, name: string): Value => modules.project(rows, `${MODULE}.in_proj_${name}`);
    const channels = modules.activate(convolve(modules, project(input, "qkv"), wiring));
    const [queries, keys, values] = graph.split(channels, widthsOf(settings));
    const ofLength = (rows: Value, length: number): Value => {
      const normed = modules.normWith(
        graph.reshape(rows, [-1, keySize]),
        [graph.ones(keySize)],
        LENGTH_EPSILON / keySize,
      );
      return graph.reshape(graph.scale(normed, length / Math.sqrt(keySize)), [-1, keyHeads * keySize]);
    };
    const steps = graph.add(graph.toFloat(project(input, "a")), graph.input(`${MODULE}.dt_bias`));
    const rates = graph.apply("Exp", [modules.forEachRow(`${MODULE}.A_log`, steps)]);
    const decays = graph.scale(graph.multiply(rates, graph.apply("Softplus", [steps])), -1);
    const operands = [
      ofLength(queries, 1 / Math.sqrt(keySize)),
      wiring.withPast("keys", ofLength(keys, 1)),
      values,
      graph.apply("Sigmoid", [project(input, "b")]),
      wiring.withPast("decays", decays),
      ...wiring.past("corrections"),
    ];
    const [mixed, corrections] = graph.applyMany("DeltaRule", operands, 2);
    wiring.handOn("corrections", graph.detach(corrections));
    const byHead = graph.reshape(wiring.kept(mixed), [-1, valueSize]);
    const normed = modules.normWith(byHead, [graph.input(`${MODULE}.norm.weight`)]);
    const gate = graph.apply("Silu", [project(wiring.kept(input), "z")]);
    const gated = graph.multiply(graph.reshape(normed, [-1, valueHeads * valueSize]), gate);
    return { update: modules.project(gated, `${MODULE}.out_proj`) };
  },
};

/** [T, C] -> [T, C]: each channel's weighted sum over the row and the few before it. */
function convolve({ graph, architecture }: Modules, rows: Value, wiring: Wiring): Value {
  const settings = settingsOf(architecture);
  const [taps, width] = [settings.taps, sum(widthsOf(settings))];
  const { places, exist } = wiring.recentRows();
  const recent = graph.gather(wiring.withPast("channels", graph.toFloat(rows)), places);
  const weights = graph.reshape(graph.transpose(graph.input(`${MODULE}.conv1d.weight`), [1, 0]), [taps * width]);
  const terms = graph.multiply(graph.reshape(graph.multiply(recent, exist), [-1, taps * width]), weights);
  return graph.reshape(graph.reduce("ReduceSum", graph.reshape(terms, [-1, taps, width]), 1), [-1, width]);
}
