// The decoder's layers and its final norm, each as a stage from hidden states to hidden states.
import type { Architecture } from "../../model/architecture.js";
import { Decoder } from "../../model/decoder.js";
import { finalNormSlots, layerSlots } from "../../model/layout.js";
import { type Rope, rotationTables } from "../../model/rope.js";
import { ANY_SIZE, type Shape } from "../../runtime/gradient-rules.js";
import type { Graph, Value } from "../../runtime/graph.js";
import type { Feed, Feeds, Runtime } from "../../runtime/runtime.js";
import { attendInTiles, attentionMask, type Tiling } from "./attention.js";
import { type Parameters, type StageWeights, stageWeights } from "./parameters.js";
import type { TrainingPlan } from "./plan.js";
import { Stage, type StageGraph } from "./stage.js";

export interface Block {
  stage: Stage;
  weights: StageWeights;
  /** False below the lowest trained tensor. */
  runsBackward: boolean;
  /** All that the stage takes besides its input of so many rows. */
  feeds(rows: number): Feeds;
}

interface BlockSetting {
  architecture: Architecture;
  parameters: Parameters;
  runtime: Runtime;
  plan: TrainingPlan;
  /** The rows of one window. */
  length: number;
  trainsEmbeddings: boolean;
}

/** From input to output. */
export function blocksOf({ architecture, parameters, runtime, plan, length, trainsEmbeddings }: BlockSetting): Block[] {
  let trainsBelow = trainsEmbeddings;
  const block = (
    weights: StageWeights,
    shapes: Record<string, Shape>,
    extraFeeds: Block["feeds"],
    build: (graph: Graph, input: Value) => Omit<StageGraph, "seed">,
  ): Block => {
    const summed = Object.keys(weights.gradients);
    const stage = new Stage(runtime, {
      shapes: { input: [ANY_SIZE, architecture.hiddenSize], ...weights.shapes, ...shapes },
      passesGradient: trainsBelow,
      summed,
      build(graph) {
        const built = build(graph, graph.input("input"));
        graph.output("output", built.result);
        return { ...built, seed: graph.input("seed") };
      },
    });
    trainsBelow ||= summed.length > 0;
    return { stage, weights, runsBackward: trainsBelow, feeds: (rows) => ({ ...weights.feeds, ...extraFeeds(rows) }) };
  };

  const maskOf = shared((tiling: Tiling) => attentionMask(architecture, tiling));
  const rotationOf = shared((rope: Rope) => repeatedRotation(rope, length, plan.microBatch));
  const layers = architecture.layers.map(({ window, rope, attentionScale }, layer) => {
    const tiling = { length, tile: Math.min(plan.attentionTile, length), reach: Math.min(window ?? length, length) };
    const mask = maskOf(tiling);
    const scale = { values: Float32Array.of(attentionScale), shape: [] };
    const tables = rope ? rotationOf(rope) : [];
    const pairs = rope?.frequencies.length ?? 0;
    const feeds = (rows: number): Feeds => {
      const [cos, sin] = tables.map(
        (all): Feed => ({ values: all.subarray(0, rows * pairs), shape: [1, rows, pairs] }),
      );
      return { mask, scale, cos, sin };
    };
    const shapes = { mask: mask.shape, scale: [], cos: [1, ANY_SIZE, pairs], sin: [1, ANY_SIZE, pairs] };
    return block(stageWeights(parameters, layerSlots(architecture, layer)), shapes, feeds, (graph, input) => {
      const costly: Value[] = [];
      const { output } = new Decoder(graph, architecture).layer(layer, input, {
        weight: (name) => graph.input(name),
        rotation: () => [graph.input("cos"), graph.input("sin")],
        attend(unscaled, keys, values) {
          const queries = graph.multiply(unscaled, graph.input("scale"));
          const mixed = attendInTiles(graph, architecture, tiling, {
            queries,
            keys,
            values,
            mask: graph.input("mask"),
          });
          costly.push(mixed);
          return mixed;
        },
      });
      return { result: output, costly };
    });
  });
  const finalNorm = block(
    stageWeights(parameters, finalNormSlots(architecture)),
    {},
    () => ({}),
    (graph, input) => ({ result: new Decoder(graph, architecture).finalNorm(input, (name) => graph.input(name)) }),
  );
  return [...layers, finalNorm];
}

/** Cosines and sines for `count` windows, one after the other. */
function repeatedRotation(rope: Rope, length: number, count: number): Float32Array[] {
  const { cos, sin } = rotationTables(rope, length);
  return [cos, sin].map((table) =>
    new Float32Array(count * table.length).map((_, index) => table[index % table.length]),
  );
}

/** Layers with equal settings get the same table. */
function shared<Settings, Table>(make: (settings: Settings) => Table): (settings: Settings) => Table {
  const tables = new Map<string, Table>();
  return (settings) => {
    const key = JSON.stringify(settings);
    const table = tables.get(key) ?? make(settings);
    tables.set(key, table);
    return table;
  };
}
