// The FFN in which every row passes every neuron, with a gate or without.
import type { Architecture } from "../architecture.js";
import { type Outputs, slotsInto, slotsOutOf } from "./modules.js";
import type { Sublayer } from "./sublayer.js";

/** The gate comes first, also in a fused matrix. */
function rolesOf({ family, ffnSize }: Architecture): Outputs[] {
  const neurons: Outputs = { kind: "neuron", count: ffnSize, size: 1 };
  return family.gated ? [neurons, neurons] : [neurons];
}

export const denseFfn: Sublayer = {
  role: "ffn",
  norms: ({ family }) => [family.modules.beforeFfn, family.modules.afterFfn],

  slots(architecture) {
    const { ffnInputs, ffnOutput } = architecture.family.modules;
    const roles = rolesOf(architecture);
    return [
      ...slotsInto(architecture, ffnInputs, roles, "ffn"),
      ...slotsOutOf(architecture, ffnOutput, roles[0], "ffn"),
    ];
  },

  state: () => ({}),

  cost(architecture) {
    const { hiddenSize, ffnSize } = architecture;
    const inputs = rolesOf(architecture).length * ffnSize;
    return {
      flops: 2 * hiddenSize * (inputs + ffnSize),
      workWidth: 5 * ffnSize + 2 * hiddenSize,
      savedWidth: inputs + hiddenSize,
    };
  },

  form: () => null,

  build(modules, _layer, input) {
    const { graph, architecture } = modules;
    const { ffnInputs, ffnOutput } = architecture.family.modules;
    const widths = rolesOf(architecture).map(({ count }) => count);
    const [gate, up] = modules.projections(input, ffnInputs, widths);
    const activation = modules.activate(gate);
    const update = modules.project(up ? graph.multiply(activation, up) : activation, ffnOutput);
    return { update, neurons: { gate, activation } };
  },
};
