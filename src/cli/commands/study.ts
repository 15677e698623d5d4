import { STEP_DONE } from "../../cluster/slurm/queue.js";
import {
  check,
  measureShard,
  runSlurmJob,
  type StudyOutcome,
  study,
  submitStudy,
  unusedFolder,
  type WorkDone,
} from "../../commands/study/index.js";
import { type CheckResult, lengthWarning } from "../../commands/study/input/check.js";
import type { Study } from "../../commands/study/input/settings.js";
import { readStudyOver } from "../../commands/study/input/study-file.js";
import { summarise } from "../../commands/study/page/summary.js";
import type { Submission } from "../../commands/study/slurm/submit.js";
import { percent } from "../../scoring/wording.js";
import { kindOfPath } from "../../support/files.js";
import { formatBytes } from "../../support/settings.js";
import { type Flags, printAside, printResult, reporter, table } from "../command.js";
import { namedValues, textsByLanguage } from "../flags.js";
import { formatDuration } from "../terminal.js";

type StudyFlags = Flags<
  Omit<Study, "text" | "tasks" | "target"> & Partial<Record<"text" | "task" | "variant" | "target", string[]>>
>;

async function settingsOf(
  named: string | undefined,
  { json: _json, text, task, variant, target, ...flags }: StudyFlags,
  defaults: Partial<Study> = {},
): Promise<Study> {
  // In `study --target gle my-study.yaml`, the flag has taken the file for a language.
  const hasFile =
    named === undefined &&
    target &&
    target.length > 1 &&
    (await kindOfPath(target[target.length - 1])) === "file" &&
    !flags.base;
  const [file, targets] = hasFile ? [target.at(-1), target.slice(0, -1)] : [named, target];
  const variants = namedValues(variant, {
    flag: "--variant",
    form: "NAME=SELECTOR, such as late=ffn@20-29",
    remedy: "Give each its own name.",
  });
  const given = {
    ...flags,
    text: textsByLanguage(text),
    tasks: task,
    variants,
    target: targets?.length === 1 ? targets[0] : targets,
  };
  return file === undefined ? given : readStudyOver(defaults, file, given);
}

export async function runStudy(file: string | undefined, flags: StudyFlags): Promise<void> {
  const settings = await settingsOf(file, flags);
  // The estimate is for this machine, which says nothing of a cluster's nodes.
  const describe = settings.executor === "slurm" ? describeInput : describeCheck;
  const options = { reporter, onChecked: (found: CheckResult): void => printAside(describe(found)) };
  if (settings.executor === "slurm" && (settings.detach || settings.dryRun)) {
    const submission = await submitStudy(settings, options);
    if (settings.dryRun) printAside(`${describeSteps(submission)}\nThis is a dry run: nothing was submitted.`);
    const next = "Run the command again to see how far it is, or without --detach to wait for the report.";
    printResult(flags.json, submission, ({ scripts }) =>
      settings.dryRun ? scripts.join("\n") : `${describeSteps(submission)}\n${next}`,
    );
    return;
  }
  if (settings.shard !== undefined) {
    const done = await measureShard({ ...settings, shard: settings.shard }, options);
    const next = "When all shards have ended, run the same command without --shard for the report.";
    printResult(flags.json, done, () => `${describeWork(done)} ${next}`);
    return;
  }
  const onReport = (outcome: StudyOutcome): void =>
    printAside(`${describeWork(outcome)} Report: ${outcome.reportPath}`);
  const onEarlyReport = (path: string): void => printAside(`The report so far: ${path}`);
  const { results, reportPath } = await study(settings, { ...options, onReport, onEarlyReport, onSubmitted });
  printResult(flags.json, results, () => `${summarise(results).trimEnd()}\n\nReport: ${reportPath}`);
}

export async function runJob(folder: string, step: string): Promise<void> {
  await runSlurmJob(folder, Number(step), reporter);
  printAside(STEP_DONE);
}

function onSubmitted(submission: Submission): void {
  printAside(describeSteps(submission));
  const jobs = new Set(submission.steps.flatMap(({ job }) => job?.split("_")[0] ?? []));
  if (jobs.size === 0) return;
  printAside("Waiting for the jobs. Ctrl-C leaves them running.");
  const onInterrupt = (): void =>
    printAside(`\nThe jobs go on. Run the command again to wait, or stop them with: scancel ${[...jobs].join(" ")}`);
  // Ahead of the listeners that end the process.
  for (const signal of ["SIGINT", "SIGTERM"] as const) process.prependOnceListener(signal, onInterrupt);
}

function describeSteps({ steps }: Submission): string {
  return table([["Step", "Status", "Job"], ...steps.map(({ name, status, job }) => [name, status, job ?? ""])]);
}

export async function runCheck(file: string | undefined, flags: StudyFlags): Promise<void> {
  const settings = await settingsOf(file, flags, { out: unusedFolder() });
  printResult(
    flags.json,
    await check(settings, { reporter }),
    (found) => `${describeCheck(found)}\n${lengthWarning(found) ?? ""}`,
  );
}

function describeWork({ computed, reused }: WorkDone): string {
  return `Computed ${computed} measurements, and found ${reused} in the store.`;
}

function describeInput({ base, checkpoints, pairs, tasks, languages, targetLanguages }: CheckResult): string {
  const rows = languages.map((own) => [
    targetLanguages.includes(own.name) ? `${own.name} (new)` : own.name,
    own.tokensPerWord.toFixed(2),
    own.base.tokensPerWord.toFixed(2),
    percent(own.unknownRate),
    percent(own.byteRate),
  ]);
  const data = [
    pairs > 0 ? `${pairs} sentence pairs` : "no parallel text",
    ...tasks.map(({ name, items, shots }) => `${name} (${items} items, ${shots} shots)`),
  ];
  return [
    `Base: ${base.name} (${base.family}, ${base.layers} layers, ${base.parameters.toLocaleString("en")} parameters)`,
    `Checkpoints at steps: ${checkpoints.map(({ step }) => step).join(", ")}`,
    `Data: ${data.join(", ")}`,
    table([["Language", "Tokens per word", "In the base", "Unknown", "Bytes"], ...rows]),
  ].join("\n");
}

function describeCheck(found: CheckResult): string {
  const { seconds, memoryBytes, scratchBytes } = found.estimate;
  return (
    `${describeInput(found)}\nNo problems found. With nothing stored yet, the study takes about ` +
    `${formatDuration(seconds)} and ${formatBytes(memoryBytes)} of memory.` +
    (scratchBytes > 0 ? ` Up to ${formatBytes(scratchBytes)} will wait on disk in --out.` : "")
  );
}
