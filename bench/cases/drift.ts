import type { Bench, CaseResult } from "../case.js";
import { oursOn, runPeer } from "../child.js";
import { finding, speedUps } from "../findings.js";
import { baseFolder, checkpointFolders, modelLabel } from "../inputs/models.js";
import { runRounds } from "../rounds.js";

export async function drift(bench: Bench): Promise<CaseResult> {
  const { repeats = 3 } = bench.sizes;
  const base = await baseFolder(bench);
  const [model] = await checkpointFolders(base, 1, bench.scratch);
  const contest = await runRounds(bench, repeats, {
    ...oursOn(bench, "drift", { base, model }),
    PyTorch: () => runPeer(bench, "weight_drift", { base, model }),
  });
  const [ours] = contest.standings;
  return {
    work: `${modelLabel(bench)}; every tensor against one checkpoint, from the system's file cache.`,
    ...contest,
    findings: [
      ...speedUps(contest.standings, { onnx: { PyTorch: 1 }, torch: { PyTorch: null } }),
      finding("peak memory", ours.peakBytes, "bytes", { atMost: 500 * 2 ** 20 }),
    ],
  };
}
