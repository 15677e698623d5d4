import type { Bench, CaseResult } from "../case.js";
import { type Outcome, runOurs, runPeer } from "../child.js";
import { speedUp } from "../findings.js";
import { baseFolder, checkpointFolders, modelLabel } from "../inputs/models.js";
import { corpora, floresSample, sib200Sample } from "../inputs/texts.js";
import type { StudyChoices } from "../ours/study.js";
import { runRounds } from "../rounds.js";
import { bestBatch, SHOTS } from "./sib200.js";

const CHECKPOINTS = 3;

export async function study(bench: Bench): Promise<CaseResult> {
  const { repeats = 1, pairs = 16, items = 1, tokens = 512, window = 512 } = bench.sizes;
  const base = await baseFolder(bench);
  const checkpoints = await checkpointFolders(base, CHECKPOINTS, bench.scratch);
  const sib200 = await sib200Sample(bench, items);
  const parallel = await floresSample(bench, pairs);
  const job = { base, checkpoints, parallel, text: corpora(bench), target: "gle", shots: SHOTS, tokens, window };
  const { batchSize, reason } = await bestBatch(bench);

  let choices: StudyChoices | undefined;
  const peer = (settings: object): Promise<Outcome> =>
    runPeer(bench, "whole_study", { ...job, ...choices, sib200, fixedShots: false, ...settings });
  const contest = await runRounds(repeats, {
    cptscope: async () => {
      const { details, ...outcome } = await runOurs(bench, "study", {
        ...job,
        tasks: [`sib200:${sib200}`],
        lossBytes: 0,
      });
      choices = details;
      return outcome;
    },
    usual: () => peer({ tuned: false, batchSize: 1 }),
    tuned: () => peer({ tuned: true, batchSize }),
  });
  const [ours, usual, tuned] = contest.standings;
  const takes = choices?.swaps.flat().map(({ take }) => take) ?? [];
  return {
    work:
      `${modelLabel(bench)}; the base and ${CHECKPOINTS} checkpoints, each with ${takes.length} swaps ` +
      `(the hub's is ${takes[0]}); ${pairs} pairs, ${items} SIB-200 items with ${SHOTS} shots, drift, neurons on ` +
      `${tokens} tokens a language, no loss. lm-eval at batch size 1 in usual, ${batchSize} in tuned (${reason}).`,
    ...contest,
    findings: [speedUp(ours, usual, 4), speedUp(ours, tuned, 1.6)],
  };
}
