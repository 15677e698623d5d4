// A stage is what a sweep loads and runs in one go, from the residual stream back to it: a sublayer, or the final norm.
// Where attention and FFN both read the layer's input, the two are one stage.
import type { Shape } from "../graph/gradient-rules.js";
import type { Graph, Program, Value } from "../graph/graph.js";
import type { Architecture } from "../model/architecture.js";
import { finalNormSlots, type Slot, sublayerSlots, sublayersOf } from "../model/layout.js";
import { Modules } from "../model/sublayers/modules.js";
import type { Sublayer, Wiring } from "../model/sublayers/sublayer.js";
import { digestOf } from "../support/digest.js";
import { sum } from "../support/lists.js";

export interface Stage {
  /** Equal for stages whose graphs are equal. */
  key: string;
  /** Null for the final norm, which has no sublayers. */
  layer: number | null;
  sublayers: Sublayer[];
  slots: Slot[];
  mixes: boolean;
  endsLayer: boolean;
  state: Record<string, number>;
  cost: ReturnType<Sublayer["cost"]>;
}

/** What a run asks of a stage, besides the residual stream. */
export interface StageForm {
  /** It takes `past NAME` and gives `state NAME`, for each part of its state. */
  carriesState?: boolean;
  /** Its output has only the rows `keptRows`, which must be the layout's queries. */
  keepsRows?: boolean;
  /** It takes `rowWeights`, [groups, T], and gives `positiveCounts` and `activationSums`, both [groups, F]. */
  sumsNeurons?: boolean;
  /**
   * It also runs the FFN's input through other gates, `gateWeights` [units, D] and `gateBiases`. The activations of
   * each of `probedRows` are added to its row of `probeZeros`, named in `probeGroups`, which gives `probeSums`.
   */
  probesGates?: boolean;
}

const stagesByArchitecture = new WeakMap<Architecture, Stage[]>();

/** Equal for architectures whose graphs are equal, but for what a sublayer's `form` covers. */
export function graphKeyOf(architecture: Architecture): string {
  return digestOf({ ...architecture, layers: 0, vocabularySize: 0, maxPositions: 0 });
}

/** From input to output. */
export function stagesOf(architecture: Architecture): Stage[] {
  const known = stagesByArchitecture.get(architecture);
  if (known) return known;
  const graphKey = graphKeyOf(architecture);
  const stageOf = (layer: number | null, sublayers: Sublayer[], slots: Slot[]): Stage => {
    const total = (key: keyof Stage["cost"]): number => sum(sublayers.map((own) => own.cost(architecture)[key]));
    const forms = sublayers.map((own) => [own.role, own.form(architecture, layer ?? 0)]);
    return {
      key: `stage ${graphKey} ${JSON.stringify(forms)}`,
      layer,
      sublayers,
      slots,
      mixes: sublayers.some(({ role }) => role === "mixer"),
      endsLayer: sublayers.some(({ role }) => role === "ffn"),
      state: Object.assign({}, ...sublayers.map((own) => own.state(architecture))),
      cost: { flops: total("flops"), workWidth: total("workWidth"), savedWidth: total("savedWidth") },
    };
  };
  const ofLayers = architecture.layers.flatMap((_, layer) => {
    const sublayers = sublayersOf(architecture, layer);
    const groups = architecture.parallelResidual ? [sublayers] : sublayers.map((own) => [own]);
    return groups.map((group) => stageOf(layer, group, sublayerSlots(architecture, layer, group)));
  });
  const stages = [...ofLayers, stageOf(null, [], finalNormSlots(architecture))];
  stagesByArchitecture.set(architecture, stages);
  return stages;
}

export function stageProgram(architecture: Architecture, stage: Stage, form: StageForm): Program {
  return {
    key: `${stage.key} ${JSON.stringify(form)}`,
    build: (graph) => void buildStage(graph, architecture, stage, form),
  };
}

/** From `input`, [T, D], to `hidden`, which it returns too. */
export function buildStage(graph: Graph, architecture: Architecture, stage: Stage, form: StageForm = {}): Value {
  const modules = new Modules(graph, architecture);
  const wiring: Wiring = {
    rotation: () => [graph.input("cos"), graph.input("sin")],
    layout: () => graph.input("layout", "layout"),
    withPast(name, rows) {
      if (!form.carriesState) return rows;
      graph.output(`state ${name}`, rows);
      return graph.concat([graph.input(`past ${name}`), rows]);
    },
  };
  const input = graph.input("input");
  const kept = form.keepsRows ? graph.gather(input, graph.input("keptRows", "int32")) : input;
  let hidden = stage.layer === null ? modules.norm(input, architecture.family.finalNorm) : kept;
  for (const sublayer of stage.sublayers) {
    const [before, after] = sublayer.norms(architecture);
    const normed = modules.norm(sublayer.role === "mixer" ? input : kept, before);
    const { update, neurons } = sublayer.build(modules, stage.layer ?? 0, normed, wiring);
    hidden = graph.add(hidden, modules.norm(update, after));
    if (neurons && form.probesGates) {
      const gates = graph.add(graph.linear(normed, graph.input("gateWeights"), true), graph.input("gateBiases"));
      const rows = graph.gather(modules.activate(gates), graph.input("probedRows", "int32"));
      graph.output(
        "probeSums",
        graph.apply("AddRows", [graph.input("probeZeros"), graph.input("probeGroups", "int32"), rows]),
      );
    }
    if (neurons && form.sumsNeurons) {
      const positive = graph.exceeds(neurons.gate, graph.scalar(0));
      graph.output("positiveCounts", graph.apply("MatMul", [graph.input("rowWeights"), positive]));
      graph.output("activationSums", graph.apply("MatMul", [graph.input("rowWeights"), neurons.activation]));
    }
  }
  graph.output("hidden", hidden);
  return hidden;
}

/** Of the inputs of a stage in its plain form. */
export function stageShapes({ hiddenSize }: Architecture, { slots }: Stage, rows: number): Record<string, Shape> {
  const weights = Object.fromEntries(slots.map(({ localName, shape }) => [localName, shape]));
  // No gradient rule reads the shapes of the last three.
  return { input: [rows, hiddenSize], ...weights, cos: [], sin: [], layout: [] };
}
