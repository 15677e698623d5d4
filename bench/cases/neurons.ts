import type { Bench, CaseResult } from "../case.js";
import { oursOn, runPeer } from "../child.js";
import { speedUps } from "../findings.js";
import { baseFolder, modelLabel } from "../inputs/models.js";
import { corpora } from "../inputs/texts.js";
import { runRounds } from "../rounds.js";

export async function neurons(bench: Bench): Promise<CaseResult> {
  const { repeats = 3, window = 2048, tokens = 2048 } = bench.sizes;
  const job = { model: await baseFolder(bench), text: corpora(bench), window, tokens };
  const contest = await runRounds(bench, repeats, {
    ...oursOn(bench, "neurons", job),
    "PyTorch hooks": () => runPeer(bench, "neuron_counts", job),
  });
  return {
    work: `${modelLabel(bench)}; ${tokens} tokens each of English and Irish, in windows of up to ${window}.`,
    ...contest,
    findings: speedUps(contest.standings, { onnx: { "PyTorch hooks": 1.2 }, torch: { "PyTorch hooks": null } }),
  };
}
