// The two kinds of FFN: dense, and a mixture of experts.

import type { Span } from "../../backend/backend.js";
import type { Value } from "../../graph/graph.js";
import { type Architecture, type ExpertSettings, sizesOf } from "../architecture.js";
import {
  activationSlots,
  type LocalSlot,
  type Modules,
  matrixSlots,
  type Outputs,
  type Sublayer,
  slotsInto,
  slotsOutOf,
} from "./sublayer.js";

// The FFN in which every row passes every neuron, with a gate or without.

/** The gate comes first, also in a fused matrix. */
function rolesOf(architecture: Architecture, layer: number): Outputs[] {
  const neurons: Outputs = { kind: "neuron", count: sizesOf(architecture, layer).ffnSize, size: 1 };
  return architecture.family.gated ? [neurons, neurons] : [neurons];
}

export const denseFfn: Sublayer = {
  role: "ffn",
  norms: ({ family }) => [family.modules.beforeFfn, family.modules.afterFfn],

  slots(architecture, layer) {
    const { ffnInputs, ffnOutput } = architecture.family.modules;
    const roles = rolesOf(architecture, layer);
    return [
      ...slotsInto(architecture, ffnInputs, roles, "ffn"),
      ...slotsOutOf(architecture, ffnOutput, roles[0], "ffn"),
      ...activationSlots(architecture),
    ];
  },

  cost(architecture, layer) {
    const { hiddenSize, activation } = architecture;
    const { ffnSize } = sizesOf(architecture, layer);
    const inputs = rolesOf(architecture, layer).length * ffnSize;
    return {
      flops: 2 * hiddenSize * (inputs + ffnSize),
      workWidth: (activation === "xielu" ? 8 : 5) * ffnSize + 2 * hiddenSize,
      savedWidth: inputs + hiddenSize,
    };
  },

  form: (architecture, layer) => sizesOf(architecture, layer).ffnSize,

  build(modules, layer, input) {
    const { graph, architecture } = modules;
    const { ffnInputs, ffnOutput } = architecture.family.modules;
    const widths = rolesOf(architecture, layer).map(({ count }) => count);
    const [gate, up] = modules.projections(input, ffnInputs, widths);
    const activation = modules.activate(gate);
    const update = modules.project(up ? graph.multiply(activation, up) : activation, ffnOutput);
    return { update, neurons: { gate, activation } };
  },
};

// The FFN in which a router picks a few small FFNs, the experts, for each row, and gives each pick a share.

const ROUTER = "mlp.gate";
const SHARED = "mlp.shared_expert";
/** [E·2F, D], with each expert's gate before the matrix that it multiplies, and [E·D, F]. */
export const EXPERT_INPUTS = "mlp.experts.gate_up_proj";
export const EXPERT_OUTPUTS = "mlp.experts.down_proj";

export const expertSettingsOf = ({ experts }: Architecture): ExpertSettings => experts as ExpertSettings;

/** Where each of an expert's matrices lies. */
export function expertMatrices(
  architecture: Architecture,
  expert: number,
): { role: "gate" | "up" | "down"; localName: string; rows: Span; width: number }[] {
  const [{ size }, { hiddenSize }] = [expertSettingsOf(architecture), architecture];
  const rowsAt = (index: number, height: number): Span => ({
    start: index * height,
    end: (index + 1) * height,
  });
  return [
    { role: "gate", localName: EXPERT_INPUTS, rows: rowsAt(2 * expert, size), width: hiddenSize },
    { role: "up", localName: EXPERT_INPUTS, rows: rowsAt(2 * expert + 1, size), width: hiddenSize },
    { role: "down", localName: EXPERT_OUTPUTS, rows: rowsAt(expert, hiddenSize), width: size },
  ];
}

/** One expert on some rows, with their `shares`, [rows, 1]. Its matrices are the inputs that `nameOf` their roles gives. */
export function buildExpert(
  modules: Modules,
  rows: Value,
  shares: Value,
  nameOf = (role: string): string => role,
): Value {
  const { graph } = modules;
  const [gate, up] = ["gate", "up"].map((role) => modules.product(rows, nameOf(role)));
  const neurons = graph.multiply(graph.multiply(modules.activate(gate), up), shares);
  return modules.product(neurons, nameOf("down"));
}

export const experts: Sublayer = {
  role: "ffn",
  norms: ({ family }) => [family.modules.beforeFfn, family.modules.afterFfn],

  slots(architecture) {
    const { hiddenSize } = architecture;
    const { count, size, sharedSize } = expertSettingsOf(architecture);
    const plain = (module: string, matrix: string, shape: number[]): LocalSlot => ({
      ...matrixSlots(architecture, module, shape, "ffn")[0],
      matrix,
    });
    const stacked = (localName: string, height: number, width: number): LocalSlot => ({
      ...plain(localName, localName.slice(localName.lastIndexOf(".") + 1), [count * height, width]),
      localName,
      storedShape: [count, height, width],
      units: [{ kind: "expert", axis: 0, start: 0, count, size: height }],
      ofExperts: true,
    });
    const shared = [
      plain(`${SHARED}.gate_proj`, "shared_gate_proj", [sharedSize, hiddenSize]),
      plain(`${SHARED}.up_proj`, "shared_up_proj", [sharedSize, hiddenSize]),
      plain(`${SHARED}.down_proj`, "shared_down_proj", [hiddenSize, sharedSize]),
      plain(`${SHARED}_gate`, "shared_expert_gate", [1, hiddenSize]),
    ];
    return [
      plain(ROUTER, "router", [count, hiddenSize]),
      stacked(EXPERT_INPUTS, 2 * size, hiddenSize),
      stacked(EXPERT_OUTPUTS, hiddenSize, size),
      ...(sharedSize > 0 ? shared : []),
    ];
  },

  cost(architecture) {
    const { hiddenSize } = architecture;
    const { count, picks, size, sharedSize } = expertSettingsOf(architecture);
    return {
      flops: 2 * hiddenSize * (count + 3 * (picks * size + sharedSize)),
      // The rows are held once for each pick, on the way in and out.
      workWidth: (2 * picks + 3) * hiddenSize + 5 * (sharedSize + size),
      savedWidth: count + 2 * (sharedSize + hiddenSize),
    };
  },

  form: () => "experts",

  build(modules, _layer, input) {
    const { graph, architecture } = modules;
    const { picks: pickCount, sharedSize, normalizes } = expertSettingsOf(architecture);
    // In float32, since a rounded logit would send rows to other experts.
    const logits = graph.linear(input, graph.input(`${ROUTER}.weight`), true);
    const picks = graph.detach(graph.applyMany("TopK", [logits, graph.integers([pickCount])], 2)[1]);
    const picked = (values: Value): Value => graph.apply("GatherElements", [values, picks], { axis: 1 });
    const shares = normalizes ? graph.apply("Softmax", [picked(logits)]) : picked(graph.apply("Softmax", [logits]));
    let update = graph.apply("Experts", [input, graph.toFloat(picks), shares]);
    if (sharedSize > 0) {
      const share = graph.apply("Sigmoid", [modules.project(input, `${SHARED}_gate`)]);
      update = graph.add(
        update,
        buildExpert(modules, input, share, (role) => `${SHARED}.${role}_proj.weight`),
      );
    }
    const byExpert = (values: Value): Value =>
      graph.apply("ScatterElements", [graph.apply("ZerosLike", [logits]), picks, values], {
        axis: 1,
        reduction: "add",
      });
    return {
      update,
      neurons: { gate: byExpert(graph.add(graph.scale(shares, 0), graph.scalar(1))), activation: byExpert(shares) },
    };
  },
};
