import type { Bench, CaseResult } from "../case.js";
import { type Outcome, runOurs, runPeer, type Side, sidesOf } from "../child.js";
import { finding, speedUps } from "../findings.js";
import { baseFolder, checkpointFolders, modelLabel } from "../inputs/models.js";
import { corpora, floresSample, sib200Sample } from "../inputs/texts.js";
import type { StudyChoices, StudyPlan } from "../ours/study.js";
import { runRounds } from "../rounds.js";
import { bestBatch, SHOTS } from "./sib200.js";

export async function study(bench: Bench): Promise<CaseResult> {
  const {
    repeats = 1,
    pairs = 997,
    items = 204,
    tokens = 100_000,
    window = 2048,
    checkpoints: count = 3,
  } = bench.sizes;
  const base = await baseFolder(bench);
  const checkpoints = await checkpointFolders(base, count, bench.scratch);
  const sib200 = await sib200Sample(bench, items);
  // The model knows French, so these pairs give it a late hub, as the paper's models have.
  const parallel = await floresSample(bench, pairs, "fra");
  const job = { base, checkpoints, parallel, text: corpora(bench), target: "gle", shots: SHOTS, tokens, window };
  const { batchSize, reason } = await bestBatch(bench);

  const onlyBase = !!bench.samplePeers;
  let choices: StudyChoices | undefined;
  const plans: StudyPlan[] = [];
  const peer = (settings: object): Promise<Outcome> =>
    runPeer(bench, "whole_study", { ...job, ...choices, sib200, fixedShots: false, onlyBase, ...settings });
  const ours = async (side: Side): Promise<Outcome> => {
    const own = {
      ...job,
      tasks: [`sib200:${sib200}`],
      lossBytes: 0,
      ...(onlyBase && side !== "earlier" && { onlyBase }),
    };
    const { details, ...outcome } = await runOurs(bench, "study", own, side);
    if (details && side !== "earlier") {
      choices ??= details.choices;
      plans.push(details.plan);
    }
    return outcome;
  };
  const contest = await runRounds(bench, repeats, {
    ...Object.fromEntries(sidesOf(bench).map((side) => [side, () => ours(side)])),
    usual: () => peer({ tuned: false, batchSize: 1 }),
    tuned: () => peer({ tuned: true, batchSize }),
  });
  const takes = choices?.swaps.flat().map(({ take }) => take) ?? [];
  const [{ seconds, flops, exact }] = plans;
  return {
    work:
      `${modelLabel(bench)}; the base and ${count} checkpoints, each with ${takes.length} swaps ` +
      `(the hub's is ${takes[0]}); ${pairs} pairs, ${items} SIB-200 items with ${SHOTS} shots, drift, neurons on ` +
      `${tokens} tokens a language, no loss. lm-eval at batch size 1 in usual, ${batchSize} in tuned (${reason}).` +
      (onlyBase ? " The peers scored only the base: their times for the other models are worked out from that." : ""),
    ...contest,
    findings: [
      ...speedUps(contest.standings, { onnx: { usual: 5, tuned: 4 }, torch: { usual: null, tuned: 3 } }),
      finding("of that, from asking for less: planned arithmetic, exact against default", exact.flops / flops, "ratio"),
      finding("the task's share of the exact arithmetic", exact.ofTasks / exact.flops, "ratio"),
      finding("estimate against time taken", seconds / contest.standings[0].runs[0].seconds, "ratio", {
        atLeast: 0.75,
        atMost: 1.25,
      }),
    ],
  };
}
