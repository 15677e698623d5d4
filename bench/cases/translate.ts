// Generation: greedy after shots, and sampled from the start token.
import type { Bench, CaseResult } from "../case.js";
import { oursOn, runPeer } from "../child.js";
import { speedUps } from "../findings.js";
import { baseFolder, modelLabel } from "../inputs/models.js";
import { floresSample } from "../inputs/texts.js";
import { runRounds } from "../rounds.js";

/** lm-eval does the whole work at each batch size, and its best time counts. */
export async function translate(bench: Bench): Promise<CaseResult> {
  const { items = 32, repeats = 1 } = bench.sizes;
  const job = { model: await baseFolder(bench), parallel: await floresSample(bench, items), shots: 5 };
  const batchSizes = [...new Set([4, 2, 1].map((parts) => Math.ceil(items / parts)))];
  let times: number[] = [];
  const contest = await runRounds(bench, repeats, {
    ...oursOn(bench, "translate", job, ["onnx"]),
    async "lm-eval"() {
      const outcome = await runPeer<number[]>(bench, "translation", { ...job, batchSizes });
      times = outcome.details ?? [];
      return outcome;
    },
  });
  const tried = batchSizes.map((size, index) => `${size}: ${times[index]?.toFixed(1)} s`).join(", ");
  return {
    work: `${modelLabel(bench)}; ${items} sentences from English to Irish with 5 shots; lm-eval's batch sizes were ${tried}.`,
    ...contest,
    findings: speedUps(contest.standings, { onnx: { "lm-eval": 1.5 } }),
  };
}

/** The two draw by other generators, so their texts differ, and only their lengths are given. */
export async function sample(bench: Bench): Promise<CaseResult> {
  const { items: samples = 64, tokens = 128, repeats = 1 } = bench.sizes;
  const job = { model: await baseFolder(bench), samples, tokens };
  const contest = await runRounds(bench, repeats, {
    ...oursOn({ ...bench, earlier: undefined }, "sample", job),
    generate: () => runPeer(bench, "sampling", job),
  });
  const lengths = contest.standings.map(({ name, runs }) => `${name} wrote ${runs[0].details}`).join(", and ");
  return {
    work: `${modelLabel(bench)}; ${samples} samples of up to ${tokens} tokens. Of those, ${lengths}.`,
    ...contest,
    findings: speedUps(contest.standings, { onnx: { generate: 1.5 }, torch: { generate: null } }),
  };
}
