// A backward sweep at Llama 2 7B's shape, for its memory. One stored layer is read in place of each of the 32.
import { join } from "node:path";
import { writeModel } from "../../dist/model/export.js";
import type { Bench, CaseResult } from "../case.js";
import { runOurs } from "../child.js";
import { finding, GIBI } from "../findings.js";
import { SHAPES } from "../inputs/shapes.js";
import { floresTokenizer } from "../inputs/texts.js";
import { randomModel } from "../inputs/weights.js";
import { runRounds } from "../rounds.js";

export async function backward(bench: Bench): Promise<CaseResult> {
  const { repeats = 1, tokens = 128 } = bench.sizes;
  const layers = bench.layers ?? Number(SHAPES["7b"].num_hidden_layers);
  const model = join(bench.temporary, "one-layer");
  await writeModel({ ...randomModel("7b", 0, 1), tokenizer: await floresTokenizer(bench) }, model);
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
