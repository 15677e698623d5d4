// A stage is what a sweep loads and runs in one go, from the residual stream back to it: a sublayer, or the final norm.
// Where attention and FFN both read the layer's input, the two are one stage.

import type { Wanted } from "../backend/backend.js";
import type { Tensor } from "../checkpoint/tensor.js";
import { ANY_SIZE, type Shape } from "../graph/gradient-rules.js";
import type { GradientRequest } from "../graph/gradients.js";
import type { Graph, Program, Value } from "../graph/graph.js";
import type { Architecture } from "../model/architecture.js";
import {
  adaptedSlots,
  countParameters,
  embeddingSlots,
  finalNormSlots,
  LAYER_SCALAR,
  preludeSlots,
  type Slot,
  slotsOf,
  sublayerSlots,
  sublayersOf,
} from "../model/layout.js";
import { headOf, tensorOf, type Weights } from "../model/model.js";
import { prelude } from "../model/sublayers/layer-inputs.js";
import { Modules, type SharedActivation, type Sublayer, type Wiring } from "../model/sublayers/sublayer.js";
import { digestOf } from "../support/files.js";
import { cached, groupBy, range, sum } from "../support/lists.js";

export interface Stage {
  /** Equal for stages whose graphs are equal. */
  key: string;
  /** Null for the final norm, which has no sublayers. */
  layer: number | null;
  sublayers: Sublayer[];
  slots: Slot[];
  /** Those that are loaded before it runs: all but the experts. */
  loaded: Slot[];
  /** The local names of those that have LoRA's factors. */
  adapted: string[];
  /** In memory at one time: those, an expert that runs and one that is read. */
  heldParameters: number;
  mixes: boolean;
  attends: boolean;
  hasFfn: boolean;
  endsLayer: boolean;
  state: Record<string, number>;
  /** By the names of its inputs, and of its outputs. */
  sharedInputs: Record<string, SharedActivation>;
  sharedOutputs: Record<string, SharedActivation>;
  cost: ReturnType<Sublayer["cost"]>;
}

/** What a run asks of a stage, besides the residual stream. */
export interface StageForm {
  /** It takes `past NAME` and gives `state NAME`, for each part of its state. */
  carriesState?: boolean;
  /** Each `state NAME` is written right behind its `past NAME`, and only attention reads the two. */
  appendsState?: boolean;
  /** Its output has only the rows `keptRows`, which must be the layout's queries. */
  keepsRows?: boolean;
  /** It takes `rowWeights`, [groups, T], and gives `positiveCounts` and `activationSums`, both [groups, F or E]. */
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
  return cached(stagesByArchitecture, architecture, () => listStages(architecture));
}

function listStages(architecture: Architecture): Stage[] {
  const graphKey = graphKeyOf(architecture);
  const stageOf = (layer: number | null, sublayers: Sublayer[], slots: Slot[], endsLayer = false): Stage => {
    const at = layer ?? 0;
    const total = (key: keyof Stage["cost"]): number => sum(sublayers.map((own) => own.cost(architecture, at)[key]));
    const sharedOf = (kind: "sharedInputs" | "sharedOutputs", word: string): Record<string, SharedActivation> => {
      const entries = sublayers.flatMap((own) => Object.entries(own[kind]?.(architecture, at) ?? {}));
      return Object.fromEntries(entries.map(([name, own]) => [`${word} ${name}`, own]));
    };
    const forms = sublayers.map((own) => [own.role, own.form(architecture, at)]);
    const loaded = slots.filter(({ ofExperts }) => !ofExperts);
    const ofExperts = countParameters(slots) - countParameters(loaded);
    const adapted = adaptedSlots(architecture, slots).map(({ localName }) => localName);
    const thinWidth = adapted.length * (architecture.lora?.rank ?? 0);
    return {
      key: `stage ${graphKey} ${JSON.stringify([...forms, ...adapted])}`,
      layer,
      sublayers,
      slots,
      loaded,
      adapted,
      heldParameters: countParameters(loaded) + (2 * ofExperts) / (architecture.experts?.count ?? 1),
      mixes: sublayers.some(({ role }) => role === "mixer"),
      attends: sublayers.some(({ attends }) => attends),
      hasFfn: sublayers.some(({ role }) => role === "ffn"),
      endsLayer,
      state: Object.assign({}, ...sublayers.map((own) => own.state?.(architecture, at))),
      sharedInputs: sharedOf("sharedInputs", "shared input"),
      sharedOutputs: sharedOf("sharedOutputs", "shared output"),
      cost: { flops: total("flops"), workWidth: total("workWidth"), savedWidth: total("savedWidth") + thinWidth },
    };
  };
  const ofLayers = architecture.layers.flatMap((_, layer) => {
    const sublayers = sublayersOf(architecture, layer);
    const groups = architecture.parallelResidual ? [sublayers] : sublayers.map((own) => [own]);
    return groups.map((group) =>
      stageOf(layer, group, sublayerSlots(architecture, layer, group), group === groups.at(-1)),
    );
  });
  return [
    ...(architecture.layerInputs ? [stageOf(0, [prelude], preludeSlots(architecture))] : []),
    ...ofLayers,
    stageOf(null, [], finalNormSlots(architecture)),
  ];
}

export function stageProgram(architecture: Architecture, stage: Stage, form: StageForm): Program {
  return {
    key: `${stage.key} ${JSON.stringify(form)}`,
    build: (graph) => void buildStage(graph, architecture, stage, form),
  };
}

/** From `input`, [T, D], to `hidden`, which is the `result`. */
function buildStage(
  graph: Graph,
  architecture: Architecture,
  stage: Stage,
  form: StageForm = {},
): { result: Value; written: Record<string, Value> } {
  const modules = new Modules(graph, architecture, stage.adapted);
  const written: Record<string, Value> = {};
  const wiring = wiringOf(graph, form, written);
  const input = graph.input("input");
  const kept = wiring.kept(input);
  let hidden = stage.layer === null ? modules.norm(input, architecture.family.finalNorm) : kept;
  // A norm that two sublayers share is applied once.
  const normedInputs = new Map<string | undefined, Value>();
  for (const sublayer of stage.sublayers) {
    const [before, after] = sublayer.norms(architecture);
    const whole = cached(normedInputs, before, () => modules.norm(input, before));
    const normed = sublayer.role === "mixer" ? whole : wiring.kept(whole);
    const { update, neurons } = sublayer.build(modules, stage.layer ?? 0, normed, wiring);
    if (update) hidden = graph.add(hidden, modules.norm(update, after));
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
  if (stage.endsLayer && architecture.family.scalesLayers) hidden = graph.multiply(hidden, graph.input(LAYER_SCALAR));
  graph.output("hidden", hidden);
  return { result: hidden, written };
}

function wiringOf(
  graph: Graph,
  { carriesState, appendsState, keepsRows }: StageForm,
  written: Record<string, Value>,
): Wiring {
  const wiring: Wiring = {
    rotation: () => ({ cos: graph.input("cos"), sin: graph.input("sin"), growth: () => graph.input("growth") }),
    layout: () => graph.input("layout", "layout"),
    recentRows: () => ({ places: graph.input("recentRows", "int32"), exist: graph.input("recentExist") }),
    past: (name) => (carriesState ? [graph.input(`past ${name}`)] : []),
    handOn(name, rows) {
      if (carriesState) graph.output(`state ${name}`, rows);
    },
    withPast(name, rows) {
      wiring.handOn(name, rows);
      if (appendsState) return graph.apply("Append", [...wiring.past(name), rows]);
      return carriesState ? graph.concat([...wiring.past(name), rows]) : rows;
    },
    kept: (rows) => (keepsRows ? graph.gather(rows, graph.input("keptRows", "int32")) : rows),
    readShared: (name) => graph.input(`shared input ${name}`),
    writeShared(name, rows) {
      written[`shared output ${name}`] = rows;
      graph.output(`shared output ${name}`, rows);
    },
  };
  return wiring;
}

/** The stage in its plain form, with the gradients that come in: `seed`, and `seed of NAME` for each shared output. */
export function buildWithSeeds(
  graph: Graph,
  architecture: Architecture,
  stage: Stage,
): Pick<GradientRequest, "result" | "seed" | "moreSeeds"> {
  const { result, written } = buildStage(graph, architecture, stage);
  const moreSeeds = Object.entries(written).map(([name, rows]): [Value, Value] => [
    rows,
    graph.input(`seed of ${name}`),
  ]);
  return { result, seed: graph.input("seed"), moreSeeds };
}

/** Of the inputs of a stage in its plain form. */
export function stageShapes({ hiddenSize }: Architecture, stage: Stage): Record<string, Shape> {
  return {
    input: [ANY_SIZE, hiddenSize],
    ...Object.fromEntries(stage.loaded.map(({ localName, shape }) => [localName, shape])),
    ...Object.fromEntries(Object.entries(stage.sharedInputs).map(([name, { width }]) => [name, [ANY_SIZE, width]])),
    growth: [1, ANY_SIZE, 1],
    recentRows: [ANY_SIZE],
    recentExist: [ANY_SIZE, 1],
    // No gradient rule reads the shapes of these.
    ...{ cos: [], sin: [], layout: [] },
  };
}

export function weightsOf(model: Weights, stage: Stage | null): Wanted[] {
  return (stage?.loaded ?? []).map((slot) => ({
    localName: slot.localName,
    tensor: tensorOf(model, slot.name),
    isNarrow: isNarrow(slot),
  }));
}

/** All of them, experts too, by the names that the model holds them under. */
export function allWeightsOf(model: Weights): Wanted[] {
  return slotsOf(model.architecture).flatMap((slot) => {
    const tensor = model.tensors.get(slot.name);
    return tensor ? { localName: slot.name, tensor, isNarrow: isNarrow(slot) } : [];
  });
}

/** A layer's matrices are read only by products in the run's precision, but for a router. */
function isNarrow({ matrix, shape }: Slot): boolean {
  return matrix !== null && matrix !== "router" && shape.length > 1;
}

// Models form a tree: those that hold the same tensors up to some stage share all the work up to there.

/** One run of a stage over a chunk. */
export interface Visit {
  /** Null for the embeddings. */
  stage: Stage | null;
  /** Indices of the models that it serves. */
  members: number[];
  /** The copies of the activations that it reads and writes, which may be the same. */
  from: number;
  to: number;
}

/**
 * Depth first. The largest branch comes last and takes over its parent's activations, so there are at most
 * log2(models) + 1 copies of them. All models must have one architecture.
 */
export function visitsOf(models: readonly Weights[]): Visit[] {
  const { architecture } = models[0];
  const stages = [null, ...stagesOf(architecture)];
  const numbers = new Map<Tensor, number>();
  const numberOf = (tensor: Tensor): number => cached(numbers, tensor, () => numbers.size);
  const visits: Visit[] = [];
  const descend = (depth: number, members: number[], from: number): void => {
    if (depth === stages.length) return;
    const stage = stages[depth];
    const groups = groupBy(members, (index) => {
      const tensors = (stage?.slots ?? embeddingSlots(architecture)).map((slot) => tensorOf(models[index], slot.name));
      // Whoever observes the final norm applies the head.
      return String([...tensors, ...(stage?.layer === null ? [headOf(models[index])] : [])].map(numberOf));
    });
    const branches = [...groups.values()].sort((a, b) => a.length - b.length);
    for (const branch of branches) {
      const to = stage && branch !== branches.at(-1) ? from + 1 : from;
      visits.push({ stage, members: branch, from, to });
      descend(depth + 1, branch, to);
    }
  };
  descend(0, range(models.length), 0);
  return visits;
}

export function copiesNeeded(visits: readonly Visit[]): number {
  return 1 + visits.reduce((most, { to }) => Math.max(most, to), 0);
}
