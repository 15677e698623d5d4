// Seeded, realistic measurements of a run that never happened, with effects planted through the options.
// Each item has a difficulty that all models share, so that results pair up as real ones do.

import type { StudyRecords } from "../../src/commands/study/records.js";
import { architectureOf } from "../../src/model/architecture.js";
import { findHub } from "../../src/stats/hub.js";
import { formatRanges, range, sum } from "../../src/support/lists.js";
import { Random } from "../../src/support/random.js";

const TOPICS = ["science", "travel", "politics", "sports"];
const MATRICES = [
  ...["q_proj", "k_proj", "v_proj", "o_proj"].map((matrix) => ({ matrix, component: "attention", parameters: 4096 })),
  ...["gate_proj", "up_proj", "down_proj"].map((matrix) => ({ matrix, component: "ffn", parameters: 16384 })),
];
const LAYER = { attention: 4 * 4096, ffn: 3 * 16384, layers: 4 * 4096 + 3 * 16384 + 128 };
const EMBEDDINGS = 64_000;
const CONFIG = {
  ...{ model_type: "llama", hidden_size: 64, intermediate_size: 256, num_attention_heads: 4, vocab_size: 1000 },
  ...{ max_position_embeddings: 512, tie_word_embeddings: true },
};

/** The paper's story: the gain lies in the interface's attention. */
function paperStory({ kind, part, layers }, hub) {
  if (kind === "embeddings") return 0.15;
  const outside = layers.filter((layer) => !hub.includes(layer)).length;
  return (part === "ffn" ? 0.1 : 0.8) * (outside === 0 ? 0 : 1 - 0.5 * 0.8 ** outside);
}

const DEFAULTS = {
  seed: 1,
  layerCount: 12,
  /** The layers where retrieval is truly high. */
  hub: [6, 7, 8, 9],
  /** A `HubSplit` to take as found, which saves time. */
  split: null,
  steps: [100, 200, 400, 800],
  controls: "full",
  margin: 0.05,
  sentences: 600,
  items: 300,
  documents: 60,
  windows: 30,
  tasks: ["topics", "questions"],
  targetNeurons: 24,
  /** 1 is a good run; 0 gains nothing. */
  gain: 1,
  /** Whether retrieval and the tasks score at chance. */
  atChance: false,
  /** Whether all layers retrieve equally well. */
  flat: false,
  /** The share of training's gain that a swap loses. Gets `{ kind, part, layers }` and the hub. */
  lost: paperStory,
  /** If given, replaces `lost`: the share of the checkpoint's own score that a swap loses. */
  harm: null,
  /** The outcomes that `harm` applies to. */
  harmed: ["retrieval", "tasks", "loss"],
  /** The share of items on which a model's luck is its own. */
  noise: 0.02,
  /** Typical drift of a matrix, from its component, layer and name. */
  drift: (component) => (component === "attention" ? 1.3 : 1),
  /** What each source adds to the neurons' activation. */
  routing: { input: 0.4, gate: 0.05, attention: 0.3, ffn: 0.1 },
};

export function syntheticRecords(overrides = {}): StudyRecords {
  const options = { ...DEFAULTS, ...overrides };
  const { layerCount, steps, sentences } = options;
  const full = options.controls === "full";
  const random = new Random(options.seed);
  const simulate = simulator(options, random);
  const progressAt = (step) => options.gain * Math.sqrt(step / steps.at(-1));

  const finalOutcomes = simulate(progressAt(steps.at(-1)));
  const choosing = range(sentences).filter((sentence) => !full || sentence % 2 === 0);
  const hub =
    options.split ??
    findHub(
      finalOutcomes.retrieval.gle.hits.map((layer) => choosing.map((sentence) => layer[sentence])),
      { seed: options.seed, chance: 1 / sentences },
    );
  const neurons = range(options.targetNeurons).map((index) => [layerCount - 1 - (index % 2), index]);
  const draws = range(5).map(() => random.sample(layerCount, hub.hub.length).sort((a, b) => a - b));
  const activations = (progress) => ({ neurons: 0.1 + 0.45 * progress, control: 0.05 + 0.01 * random.normal() });

  const checkpoints = steps.map((step) => {
    const progress = progressAt(step);
    const isFinal = step === steps.at(-1);
    const swaps = plannedSwaps(layerCount, hub, draws, neurons, full && isFinal).map((swap) => {
      const { kind, part, layers } = swap;
      const outcomes = options.harm
        ? simulate(progress, options.harm(swap, hub.hub))
        : simulate(progress * (1 - options.lost(swap, hub.hub)));
      outcomes.retrieval.gle.views = { centred: outcomes.retrieval.gle.hits };
      if (kind === "window" || kind === "boundary") outcomes.tasks = {};
      const take = kind === "embeddings" ? "embeddings+head" : `${part}@${formatRanges(layers)}`;
      return {
        kind,
        take,
        layers,
        parameters: kind === "embeddings" ? EMBEDDINGS : LAYER[part] * layers.length,
        ...outcomes,
      };
    });
    const size = 0.002 * Math.sqrt(step / steps.at(-1));
    return {
      ...factsOf(`checkpoint-${step}`, `run/checkpoint-${step}`),
      step,
      drift: driftOf(options, size, random),
      ...(isFinal ? finalOutcomes : simulate(progress)),
      swaps,
      activations:
        neurons.length > 0 ? { ...activations(progress), gateDrift: size * (1 + 0.1 * random.normal()) } : null,
    };
  });

  return {
    name: "synthetic",
    settings: { base: "models/base", checkpoints: ["run"], text: { gle: "gle.txt", eng: "eng.txt" }, out: "study" },
    controls: options.controls,
    margin: options.margin,
    family: "llama",
    architecture: architectureOf({ ...CONFIG, num_hidden_layers: layerCount }, "synthetic"),
    layerCount,
    parameters: {
      total: layerCount * LAYER.layers + EMBEDDINGS + 64,
      embeddings: EMBEDDINGS,
      attention: LAYER.attention,
      ffn: LAYER.ffn,
      layer: LAYER.layers,
    },
    sameVocabulary: true,
    tiedHead: true,
    adapterComponents: null,
    targetLanguage: "gle",
    languages: ["gle", "eng"].map((name, index) => ({
      name,
      digest: `digest-${name}`,
      tokensPerWord: 2.4 - index,
      unknownRate: 0,
      byteRate: 0,
    })),
    parallel: { names: ["eng.txt", "gle.txt"], pairs: sentences, digest: "digest-parallel" },
    tasks: options.tasks.map((name) => ({
      name,
      label: name,
      kind: name === "questions" ? "generation" : "choice",
      shots: 5,
      digest: `digest-${name}`,
      items: range(options.items).map((item) => ({
        text: `Item ${item} of ${name}`,
        choices: name === "questions" ? ["freagra"] : TOPICS,
      })),
    })),
    pairsLackTarget: false,
    hub,
    hubs: { rules: { "without-sinks": hub, mean: hub, centred: hub }, disputedBy: [], isArtefact: false },
    run: { settings: { batch: 4, window: 256, lr: 0.0005 }, mix: { gle: 1000 }, isFromLog: false },
    hasSteps: true,
    splitHalf: full,
    base: {
      ...factsOf("base", "models/base"),
      ...simulate(0),
      activations: neurons.length > 0 ? activations(0) : null,
    },
    checkpoints,
    skipped: [],
    ...neuronFindings(options, neurons, simulate, random),
    trainingLog: range(Math.floor(steps.at(-1) / 10)).map((index) => ({
      step: 10 * (index + 1),
      loss: 2 + 2 / Math.sqrt(index + 1),
      learningRate: 1e-4,
      gradientNorm: 0.3 + 0.1 * random.uniform(),
    })),
    notices: [],
  };
}

function factsOf(name, source) {
  return { name, source, weightsDigest: `digest-${name}`, tokenizerDigest: "digest-tokenizer", addsBos: true };
}

function plannedSwaps(layerCount, split, draws, neurons, withControls) {
  const swap = (kind, part, layers) => ({ kind, part, layers });
  const all = range(layerCount);
  const size = split.hub.length;
  const swaps = [
    swap("hub", "layers", split.hub),
    ...draws.map((layers) => swap("random", "layers", layers)),
    swap("attention", "attention", split.interface),
    swap(
      "ffn",
      "ffn",
      all.filter((layer) => neurons.some(([own]) => own === layer)),
    ),
  ];
  if (withControls) {
    swaps.push(
      swap("all-layers", "layers", all),
      swap("embeddings", "embeddings", []),
      swap("interface", "layers", split.interface),
      swap("attention-hub", "attention", split.hub),
      swap("ffn-interface", "ffn", split.interface),
      swap("ffn-hub", "ffn", split.hub),
      ...range(layerCount - size + 1).map((first) => swap("window", "layers", all.slice(first, first + size))),
      ...all.slice(1).map((first) => swap("boundary", "layers", all.slice(first))),
    );
  }
  return swaps.filter(({ kind, layers }) => layers.length > 0 || kind === "embeddings");
}

/** Returns a function from a model's progress, and the share of its score that it loses, to its outcomes. */
function simulator(options, random) {
  const { sentences, items, documents, atChance } = options;
  const uniforms = (count) => range(count).map(() => random.uniform());
  const luck = (shared) => (random.uniform() < options.noise ? random.uniform() : shared);
  // A sentence's difficulty carries over from layer to layer, so that neighbouring layers are alike.
  const sentenceLuck = [uniforms(sentences)];
  while (sentenceLuck.length < options.layerCount) {
    sentenceLuck.push(sentenceLuck.at(-1).map((shared) => (random.uniform() < 0.2 ? random.uniform() : shared)));
  }
  const itemLuck = options.tasks.map(() => uniforms(items));
  const bytes = range(documents).map(() => 200 + random.below(2000));
  const difficulty = range(documents).map(() => 1 + 0.1 * random.normal());
  const loss = (bitsPerByte) => ({
    nats: bytes.map(
      (count, index) =>
        count * Math.LN2 * bitsPerByte * difficulty[index] * (1 + (options.noise / 2) * random.normal()),
    ),
    bytes,
    tokens: Math.round(sum(bytes) / 3),
  });
  const task = (name, index, rate) => {
    const right = itemLuck[index].map((shared) => luck(shared) < (atChance ? 0.25 : rate));
    if (name === "questions") {
      const answers = right.map((correct) => correct && !atChance);
      return {
        kind: "generation",
        truncated: 0,
        items: answers.map((correct) => ({ generated: correct ? "freagra" : "eile", correct })),
      };
    }
    const choices = right.map((correct, item) => {
      const gold = item % 4;
      const predicted = correct ? gold : (gold + 1 + (item % 3)) % 4;
      const logLikelihoods = range(4).map((choice) => (choice === predicted ? -1 : -1.25 - ((item + choice) % 7) / 2));
      return { logLikelihoods, predicted, predictedNormalized: predicted, gold };
    });
    return { kind: "choice", truncated: 0, spanning: 0, items: choices };
  };
  return (progress, harm = 0) => {
    const harmTo = (outcome) => (options.harmed.includes(outcome) ? harm : 0);
    const hits = sentenceLuck.map((row, layer) => {
      const height = options.flat || options.hub.includes(layer) ? 1 : 0.45;
      const rate = atChance ? 1 / sentences : height * (0.35 + 0.55 * progress) * (1 - harmTo("retrieval"));
      return row.map((shared) => Number(luck(shared) < rate));
    });
    const views = Object.fromEntries(
      ["cosine", "centred", "backward", "mexa", "last-token", "position-weighted"].map((view) => [view, hits]),
    );
    return {
      retrieval: { gle: { hits, views, unstableLayers: [] } },
      tasks: Object.fromEntries(
        options.tasks.map((name, index) => [name, task(name, index, (0.35 + 0.5 * progress) * (1 - harmTo("tasks")))]),
      ),
      loss: {
        gle: loss((2.6 - progress) * (1 + harmTo("loss"))),
        eng: loss((1.1 + 0.1 * progress) * (1 + harmTo("loss"))),
      },
    };
  };
}

function driftOf(options, size, random) {
  const moved = (meanAbs) => ({ meanAbs, relative: 25 * meanAbs });
  const tensors = { "model.embed_tokens.weight": moved(size), "model.norm.weight": moved(size) };
  const matrices = range(options.layerCount).flatMap((layer) => {
    const rows = MATRICES.map((row) => {
      const drift = moved(size * options.drift(row.component, layer, row.matrix) * Math.exp(0.1 * random.normal()));
      tensors[`model.layers.${layer}.${row.component === "ffn" ? "mlp" : "self_attn"}.${row.matrix}.weight`] = drift;
      return { ...row, layer, ...drift, baseNorm: Math.sqrt(row.parameters) / 20 };
    });
    for (const norm of ["input_layernorm", "post_attention_layernorm"]) {
      tensors[`model.layers.${layer}.${norm}.weight`] = moved(Math.min(...rows.map((row) => row.meanAbs)));
    }
    return rows;
  });
  return { tensors, matrices, embeddings: { ...moved(size), pairedRows: 1000, newRows: 0 }, roundingDrift: null };
}

function neuronFindings(options, neurons, simulate, random) {
  const tested = options.controls === "full" && neurons.length > 0;
  const { input, gate, attention, ffn } = options.routing;
  const levels = range(options.windows).map(() => 0.1 + 0.03 * random.normal());
  const windows = (added) => levels.map((level) => level + added + 0.02 * random.normal());
  const silenced = (lost) => ({ gle: simulate(options.gain - lost).loss.gle, eng: simulate(options.gain).loss.eng });
  const found = {
    neurons: { gle: neurons, eng: [[0, 3]] },
    tokens: { gle: 15360, eng: 15360 },
    halvesOverlap: { gle: 0.65, eng: 0 },
    topTokens: neurons.slice(0, 5).map((neuron) => ({
      neuron,
      tokens: [" agus", " bhí", "aithe"].map((token, place) => ({ token, activation: 3 - place })),
    })),
  };
  if (!tested) return { neurons: found };
  const silencing = { neurons: silenced(0.4), random: range(3).map(() => silenced(0.02)) };
  const routing = {
    baseInputBaseGate: windows(0),
    baseInputAdaptedGate: windows(gate),
    adaptedInputBaseGate: windows(input),
    adaptedInputAdaptedGate: windows(input + gate),
    baseAttention: windows(input + gate - attention),
    baseFfn: windows(input + gate - ffn),
  };
  return { neurons: found, neuronTests: { silencing, routing } };
}
