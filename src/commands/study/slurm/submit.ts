// Gives Slurm the steps that are neither done nor in its queue: the first step, an array after it, then the report.
import { mkdir } from "node:fs/promises";
import { join } from "node:path";
import { enginesFor } from "../../../backend/open.js";
import type { JobStep, SlurmTask } from "../../../cluster/slurm/queue.js";
import { callSlurm, JOB_KINDS, logPath, submitScript } from "../../../cluster/slurm/queue.js";
import { batchScript, checkFolderName, jobBackend, loginBackend } from "../../../cluster/slurm/script.js";
import { writeAtomically } from "../../../support/files.js";
import { lockFolder } from "../../../support/lock.js";
import { claimOutputFolder } from "../../../support/output-folder.js";
import type { Reporter } from "../../../support/reporter.js";
import type { CheckResult } from "../input/check.js";
import type { StudySettings } from "../input/settings.js";
import { StudyRun } from "../run.js";
import { earlierSubmissions, type Manifest, nextFolder, slurmFolder, writeManifest } from "./manifest.js";
import { findMissingSteps } from "./missing-steps.js";
import { dataDigest, stageOf, stepsOf } from "./steps.js";

/** What `study --executor slurm` gave to Slurm, or would in a dry run. */
export interface Submission {
  /** In order: the first step, the checkpoints, the base, the report. */
  steps: { name: string; status: "done" | "queued" | "submitted" | "missing"; job?: string; log?: string }[];
  /** One for each call of sbatch. */
  scripts: string[];
}

export interface Launch {
  submission: Submission;
  /** All that Slurm has yet to finish, from this submission and from earlier ones. */
  tasks: SlurmTask[];
  report: JobStep;
}

export async function launchStudy(
  settings: StudySettings,
  reporter: Reporter,
  onChecked?: (found: CheckResult) => void,
): Promise<Launch> {
  const { out, dryRun } = settings;
  checkFolderName(slurmFolder(out));
  // Refuses now what every job would refuse.
  enginesFor(jobBackend(settings, {}));
  if (!dryRun) await callSlurm("sbatch", ["--version"]);
  // The check reads every model's headers and all the text that will be measured, and so downloads what the jobs need.
  const { study, found, notices } = await StudyRun.with(settings, reporter, async (run) => run, loginBackend(settings));
  onChecked?.(found);
  const data = await dataDigest(study);
  const manifest = {
    workingDirectory: process.cwd(),
    settings,
    found,
    sources: study.checkpoints.map(({ source }) => source),
    notices,
    dataDigest: data,
    steps: await stepsOf(study, data, notices),
  };
  if (dryRun) return submitMissing(manifest, reporter);
  await claimOutputFolder(out, "study");
  await mkdir(slurmFolder(out), { recursive: true });
  const lock = await lockFolder(slurmFolder(out), reporter);
  try {
    return await submitMissing(manifest, reporter);
  } finally {
    await lock.release();
  }
}

async function submitMissing(manifest: Manifest, reporter: Reporter): Promise<Launch> {
  const { settings, steps } = manifest;
  const earlier = await earlierSubmissions(settings.out);
  const { missing, queued, obsolete } = await findMissingSteps(manifest, earlier, reporter);
  const folder = nextFolder(settings.out, earlier);
  if (!settings.dryRun) {
    if (obsolete.length > 0) await callSlurm("scancel", ["--quiet", ...obsolete.map(({ id }) => id)]);
    if (missing.length > 0) await writeManifest(folder, manifest);
  }

  const tasks = new Map<number, SlurmTask>(queued);
  const scripts: string[] = [];
  const before: string[] = [];
  for (const stage of JOB_KINDS) {
    const own = missing.filter((step) => stageOf(step, steps) === stage);
    if (own.length > 0) {
      const { text, options } = batchScript(settings, { folder, stage, steps: own, after: before });
      const path = join(folder, `${stage}.sh`);
      if (!settings.dryRun) await writeAtomically(path, text);
      const job = settings.dryRun ? `${stage.toUpperCase()}_JOB_ID` : await submitScript(path, options);
      scripts.push(text);
      before.push(job);
      for (const step of own) {
        tasks.set(step, { ...steps[step], id: stage === "parts" ? `${job}_${step}` : job, folder, stage, step });
      }
    }
    // Single tasks, since others of their array may have failed.
    for (const [step, { id }] of queued) if (stageOf(step, steps) === stage) before.push(id);
  }

  const described = steps.map(({ name }, step): Submission["steps"][number] => {
    const task = tasks.get(step);
    if (!task) return { name, status: "done" };
    if (settings.dryRun && !queued.has(step)) return { name, status: "missing" };
    return {
      name,
      status: queued.has(step) ? "queued" : "submitted",
      job: task.id,
      log: logPath(task.folder, task.step),
    };
  });
  const inOrder = steps.flatMap((_, step) => tasks.get(step) ?? []);
  return { submission: { steps: described, scripts }, tasks: inOrder, report: steps[steps.length - 1] };
}
