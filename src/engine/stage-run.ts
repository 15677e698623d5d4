// One run of a stage's program, forward or backward, over one block.
import type { Buffers, Inputs, Span } from "../backend/backend.js";
import type { Program } from "../graph/graph.js";
import type { Weights } from "../model/model.js";
import type { Blocks } from "./blocks.js";
import { runComposite } from "./composite.js";
import { deltaRule } from "./delta-rule.js";
import { expertRuns } from "./expert-runs.js";
import type { GradientSink } from "./gradient-sink.js";
import type { Stage } from "./stages.js";

export interface StageRun {
  model: Weights;
  stage: Stage;
  blocks: Blocks;
  block: Span;
  inputs: Inputs;
  into: Buffers;
  /** In a backward run. */
  sink?: GradientSink;
}

export function runStage(program: Program, run: StageRun): Promise<Buffers> {
  const { model, stage, blocks, block } = run;
  const { backend } = blocks;
  const { layers, delta } = model.architecture;
  const layer = stage.layer ?? 0;
  const composites = {
    ...(stage.mixes && layers[layer].mixer && delta && deltaRule(delta, blocks.chains(block, delta), backend)),
    ...(stage.hasFfn && layers[layer].ffn && expertRuns(model, layer, block, backend, run.sink)),
  };
  const isPlain = Object.keys(composites).length === 0;
  return isPlain ? backend.run(program, run.inputs, run.into) : runComposite(backend, program, run, composites);
}
