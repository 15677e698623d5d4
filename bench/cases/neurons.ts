import type { Bench, CaseResult } from "../case.js";
import { runOurs, runPeer } from "../child.js";
import { speedUp } from "../findings.js";
import { baseFolder, modelLabel } from "../inputs/models.js";
import { corpora } from "../inputs/texts.js";
import { runRounds } from "../rounds.js";

export async function neurons(bench: Bench): Promise<CaseResult> {
  const { repeats = 3, window = 2048, tokens = 2048 } = bench.sizes;
  const job = { model: await baseFolder(bench), text: corpora(bench), window, tokens };
  const contest = await runRounds(repeats, {
    cptscope: () => runOurs(bench, "neurons", job),
    "PyTorch hooks": () => runPeer(bench, "neuron_counts", job),
  });
  const [ours, hooks] = contest.standings;
  return {
    work: `${modelLabel(bench)}; ${tokens} tokens each of English and Irish, in windows of up to ${window}.`,
    ...contest,
    findings: [speedUp(ours, hooks, 1.2)],
  };
}
