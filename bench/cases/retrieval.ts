import type { Bench, CaseResult } from "../case.js";
import { oursOn, runOurs, runPeer } from "../child.js";
import { finding, GIBI, speedUps } from "../findings.js";
import { baseFolder, modelLabel } from "../inputs/models.js";
import { floresSample } from "../inputs/texts.js";
import { runRounds } from "../rounds.js";

export async function retrieval(bench: Bench): Promise<CaseResult> {
  const { repeats = 3, pairs = 64 } = bench.sizes;
  const job = { model: await baseFolder(bench), parallel: await floresSample(bench, pairs) };
  let flops = 0;
  const contest = await runRounds(bench, repeats, {
    ...oursOn(bench, "retrieval", job, ["onnx", "torch"]),
    "bare products": async () => {
      const outcome = await runOurs(bench, "products", job);
      flops = outcome.details?.flops ?? Number.NaN;
      return outcome;
    },
    usual: () => runPeer(bench, "sentence_retrieval", { ...job, tuned: false }),
    tuned: () => runPeer(bench, "sentence_retrieval", { ...job, tuned: true }),
  });
  const [ours, bare] = [contest.standings[0], contest.standings[contest.standings.length - 3]];
  const speed = (seconds: number): string => `${(flops / seconds / 1e9).toFixed(0)} GFLOP/s`;
  return {
    work:
      `${modelLabel(bench)}; ${pairs} English-Irish pairs; ${(flops / 1e12).toPrecision(3)} TFLOP needed. ` +
      `${ours.name} ran at ${speed(ours.seconds)}. The bare products' time is worked out from their ${speed(bare.seconds)}.`,
    ...contest,
    findings: bench.model.startsWith("qwen3")
      ? [
          ...speedUps(contest.standings, { onnx: { usual: 1, tuned: 1 }, torch: { usual: null, tuned: null } }),
          finding(`${ours.name}: peak memory`, ours.peakBytes, "bytes", { atMost: 4 * GIBI }),
        ]
      : speedUps(contest.standings, {
          onnx: { usual: 2, tuned: 1.35, "bare products": 0.85 },
          torch: { usual: null, tuned: 1 },
        }),
  };
}
