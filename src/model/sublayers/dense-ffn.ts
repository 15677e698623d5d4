// The FFN in which every row passes every neuron, with a gate or without.
import { type Architecture, sizesOf } from "../architecture.js";
import { activationSlots, type Outputs, slotsInto, slotsOutOf } from "./modules.js";
import type { Sublayer } from "./sublayer.js";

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
