import type { Bench, CaseResult } from "../case.js";
import { oursOn, runPeer } from "../child.js";
import { finding, speedUps } from "../findings.js";
import { baseFolder, checkpointFolders, modelLabel } from "../inputs/models.js";
import { floresSample } from "../inputs/texts.js";
import { runRounds } from "../rounds.js";

const POINTS = 2;

export async function attribute(bench: Bench): Promise<CaseResult> {
  const { repeats = 1, pairs = 24 } = bench.sizes;
  const base = await baseFolder(bench);
  const [model] = await checkpointFolders(base, 1, bench.scratch);
  const [, gle] = await floresSample(bench, pairs);
  const job = { base, model, text: { gle }, points: POINTS, separateLines: true, lossBytes: 2 ** 28 };
  const contest = await runRounds(bench, repeats, {
    ...oursOn({ ...bench, earlier: undefined }, "attribute", job),
    autograd: () => runPeer(bench, "attribution_sums", job),
  });
  const [ours, peer] = contest.standings;
  return {
    work: `${modelLabel(bench)}; ${pairs} Irish sentences, at ${POINTS} points. Only cptscope splits the shares by sentence.`,
    ...contest,
    findings: [
      ...speedUps(contest.standings, { onnx: { autograd: 1 }, torch: { autograd: 1 } }),
      ...(ours.name === "onnx"
        ? [finding("memory against autograd", ours.peakBytes / peer.peakBytes, "ratio", { atMost: 1 / 3 })]
        : []),
    ],
  };
}
