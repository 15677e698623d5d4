import { experiment } from "../../commands/experiment/index.js";
import type { ExperimentResults } from "../../commands/experiment/results.js";
import { type Experiment, readExperimentFile } from "../../commands/experiment/settings.js";
import { DECIMAL, show, unitsOf } from "../../report/numbers.js";
import type { Score } from "../../scoring/kind.js";
import { isAccuracy } from "../../scoring/outcomes.js";
import { percent } from "../../scoring/wording.js";
import { formatBytes } from "../../support/settings.js";
import { type Flags, printResult, reporter, table } from "../command.js";
import { namedValues } from "../flags.js";
import { formatDuration } from "../terminal.js";

type ExperimentFlags = Flags<Omit<Experiment, "arms" | "tasks"> & { arm?: string[]; task?: string[] }>;

export async function runExperiment(
  file: string | undefined,
  { json, arm, task, ...flags }: ExperimentFlags,
): Promise<void> {
  const usage = { flag: "--arm", form: "NAME=SELECTOR, such as early=attention@0-9", remedy: "Rename one." };
  const given = { ...flags, arms: namedValues(arm, usage), tasks: task } as Experiment;
  const settings = file === undefined ? given : await readExperimentFile(file, given);
  const { results, reportPath } = await experiment(settings, { reporter });
  printResult(json, results, () => `${describeExperiment(results)}\n\nReport: ${reportPath}`);
}

function describeExperiment({ outcomes, base, arms, findings }: ExperimentResults): string {
  const scoresOf = (scores: Record<string, Score>): string[] =>
    outcomes.map((own) => show(scores[own.id].value, unitsOf(own).score) + (isAccuracy(own) ? "%" : ""));
  const rows = arms.map(({ name, gain, forgetting, trainedParameters, lr, cost, scores }) => [
    name,
    ...[...Object.values(gain), ...Object.values(forgetting)].map(({ value }) => show(value, DECIMAL)),
    percent(trainedParameters / base.parameters),
    lr,
    ...(cost ? [formatDuration(cost.seconds), formatBytes(cost.peakMemory)] : ["", ""]),
    ...scoresOf(scores),
  ]);
  const ofArms = [
    ...Object.keys(arms[0].gain).map((language) => `Gain (${language})`),
    ...Object.keys(arms[0].forgetting).map((language) => `Forgetting (${language})`),
    ...["Trained", "Rate", "Time", "Memory"],
  ];
  const header = ["Arm", ...ofArms, ...outcomes.map(({ label }) => label)];
  const scores = table([header, ["(base)", ...ofArms.map(() => ""), ...scoresOf(base.scores)], ...rows]);
  return [scores, "", ...findings.map((finding) => `- ${finding}`)].join("\n");
}
