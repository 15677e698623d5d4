// `study`, `check` and `report` on the command line, with what a study says on its way.

import { STEP_DONE } from "../../cluster/slurm/queue.js";
import { COUNT, PERCENT, quantity, SIGNIFICANT, show } from "../../report/numbers.js";
import { type Content, terminalTable, verbatim } from "../../report/text.js";
import { formatBytes, formatDuration } from "../../support/settings.js";
import type { Main, Terminal } from "../declarations.js";
import { mainOf } from "../run.js";
import {
  check,
  measureShard,
  report,
  runSlurmJob,
  type StudyOptions,
  study,
  submitStudy,
  type WorkDone,
} from "./index.js";
import { type CheckResult, lengthWarning } from "./input/check.js";
import type { Study } from "./input/settings.js";
import { summarise } from "./page/write.js";
import type { Submission } from "./slurm/submit.js";

export const studyMain: Main = async (settings: Study, { reporter, aside }) => {
  const { executor, detach, dryRun, shard, watch } = settings;
  const options: StudyOptions = {
    reporter,
    // The estimate is for this machine, which says nothing of a cluster's nodes.
    onChecked: (found) => aside(executor === "slurm" ? inputOf(found) : estimateOf(found)),
    onReport: (outcome) => aside([workText(outcome), watch && `The report so far: ${outcome.reportPath}`]),
    onEarlyReport: (path) => aside([`The report so far: ${path}`]),
    onSubmitted: (submission) => announceWait(submission, aside),
  };
  if (executor === "slurm" && (detach || dryRun)) {
    const submission = await submitStudy(settings, options);
    if (dryRun) aside([...stepsTable(submission), "This is a dry run: nothing was submitted."]);
    const next = "Run the command again to see how far it is, or without --detach to wait for the report.";
    return {
      json: submission,
      content: () => (dryRun ? submission.scripts.map(verbatim) : [...stepsTable(submission), next]),
    };
  }
  if (shard !== undefined) {
    const done = await measureShard({ ...settings, shard }, options);
    const next = "When all shards have ended, run the same command without --shard for the report.";
    return { json: done, content: () => [`${workText(done)} ${next}`] };
  }
  const { results, reportPath } = await study(settings, options);
  return { json: results, content: () => [...summarise(results), `Report: ${reportPath}`] };
};

export const checkMain: Main = mainOf(check, (found) => [...estimateOf(found), lengthWarning(found)]);

export const reportMain: Main = mainOf(
  async ({ directory }: { directory: string }) => ({ report: await report(directory) }),
  (result) => [`Report: ${result.report}`],
);

export const jobMain: Main = async ({ folder, step }: Record<"folder" | "step", string>, { reporter, aside }) => {
  await runSlurmJob(folder, Number(step), reporter);
  aside([STEP_DONE]);
  return { json: null, content: () => [] };
};

function announceWait(submission: Submission, aside: Terminal["aside"]): void {
  const jobs = new Set(submission.steps.flatMap(({ job }) => job?.split("_")[0] ?? []));
  aside([...stepsTable(submission), jobs.size > 0 && "Waiting for the jobs. Ctrl-C leaves them running."]);
  if (jobs.size === 0) return;
  const onInterrupt = (): void =>
    aside([
      verbatim(`\nThe jobs go on. Run the command again to wait, or stop them with: scancel ${[...jobs].join(" ")}`),
    ]);
  // Ahead of the listeners that end the process.
  for (const signal of ["SIGINT", "SIGTERM"] as const) process.prependOnceListener(signal, onInterrupt);
}

function stepsTable({ steps }: Submission): Content {
  return terminalTable(steps, {
    Step: ({ name }) => name,
    Status: ({ status }) => status,
    Job: ({ job }) => job ?? null,
  });
}

function workText({ computed, reused }: WorkDone): string {
  return `Computed ${computed} measurements, and found ${reused} in the store.`;
}

function inputOf({ base, checkpoints, pairs, tasks, languages, targetLanguages }: CheckResult): Content {
  const data = [
    pairs > 0 ? `${pairs} sentence pairs` : "no parallel text",
    ...tasks.map(({ name, items, shots }) => `${name} (${items} items, ${shots} shots)`),
  ];
  return [
    `Base: ${base.name} (${base.family}, ${base.layers} layers, ${show(base.parameters, COUNT)} parameters)`,
    `Checkpoints at steps: ${checkpoints.map(({ step }) => step).join(", ")}`,
    `Data: ${data.join(", ")}`,
    ...terminalTable(languages, {
      Language: ({ name }) => (targetLanguages.includes(name) ? `${name} (new)` : name),
      "Tokens per word": ({ tokensPerWord }) => quantity(tokensPerWord, SIGNIFICANT),
      "In the base": (own) => quantity(own.base.tokensPerWord, SIGNIFICANT),
      "Unknown (%)": ({ unknownRate }) => quantity(unknownRate, PERCENT),
      "Bytes (%)": ({ byteRate }) => quantity(byteRate, PERCENT),
    }),
  ];
}

function estimateOf(found: CheckResult): Content {
  const { seconds, memoryBytes, scratchBytes } = found.estimate;
  return [
    ...inputOf(found),
    "The inputs are fine, which says nothing of the models. With nothing stored yet, the study takes about " +
      `${formatDuration(seconds)} and ${formatBytes(memoryBytes)} of memory.` +
      (scratchBytes > 0 ? ` Up to ${formatBytes(scratchBytes)} will wait on disk in --out.` : ""),
  ];
}
