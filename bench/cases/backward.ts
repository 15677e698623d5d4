// Backward sweeps at Llama 2 7B's shape, for their memory. One stored layer is read in place of each of the 32.
import { join } from "node:path";
import { writeModel } from "../../dist/model/export.js";
import type { Bench, CaseResult } from "../case.js";
import { runOurs } from "../child.js";
import { finding, GIBI } from "../findings.js";
import { checkpointFolders } from "../inputs/models.js";
import { SHAPES } from "../inputs/shapes.js";
import { floresSentences, floresTokenizer } from "../inputs/texts.js";
import { randomModel } from "../inputs/weights.js";
import { runRounds } from "../rounds.js";

async function oneLayer(bench: Bench): Promise<{ folder: string; layers: number }> {
  const folder = join(bench.temporary, "one-layer");
  await writeModel({ ...randomModel("7b", 0, 1), tokenizer: await floresTokenizer(bench) }, folder);
  return { folder, layers: bench.layers ?? Number(SHAPES["7b"].num_hidden_layers) };
}

export async function slopes(bench: Bench): Promise<CaseResult> {
  const { repeats = 1, pairs = 3 } = bench.sizes;
  const { folder: base, layers } = await oneLayer(bench);
  const [model] = await checkpointFolders(base, 1, bench.temporary);
  const [documents] = await floresSentences(bench, pairs);
  const job = { base, model, layers, documents };
  const contest = await runRounds(bench, repeats, {
    attribute: () => runOurs(bench, "attributionSweep", job),
    "a step of repair": () => runOurs(bench, "repairStep", job),
  });
  return {
    work: `Llama 2 7B's shape with ${layers} layers, in BF16; ${pairs} English sentences. Attribution takes one point.`,
    ...contest,
    findings: contest.standings.flatMap(({ name, peakBytes, runs }) => [
      finding(`${name}: peak memory`, peakBytes, "bytes", { atMost: 6 * GIBI }),
      finding(`${name}: tensors without a share`, Number(runs[0].details), "count", { atMost: 0 }),
    ]),
  };
}

export async function backward(bench: Bench): Promise<CaseResult> {
  const { repeats = 1, tokens = 128 } = bench.sizes;
  const { folder: model, layers } = await oneLayer(bench);
  const lengths = [1 / 2, 3 / 8, 1 / 8].map((share) => Math.max(2, Math.round(share * tokens)));
  const contest = await runRounds(bench, repeats, {
    "7b": () => runOurs(bench, "backwardSweep", { model, layers, lengths }),
  });
  const [{ peakBytes, runs }] = contest.standings;
  return {
    work: `Llama 2 7B's shape with ${layers} layers, in BF16; every tensor's gradient on documents of ${lengths.join(", ")} tokens.`,
    ...contest,
    findings: [
      finding("peak memory", peakBytes, "bytes", { atMost: 4 * GIBI }),
      finding("tensors without a finite gradient", Number(runs[0].details), "count", { atMost: 0 }),
    ],
  };
}
