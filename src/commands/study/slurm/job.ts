// One step on a compute node. It opens the checkpoints that the manifest names, not those that are there by now.

import { join } from "node:path";
import { withBackend } from "../../../backend/open.js";
import { readTrainerState } from "../../../checkpoint/training-run.js";
import { jobBackend } from "../../../cluster/slurm/script.js";
import { resolveModelFolder } from "../../../huggingface/models.js";
import { openModel } from "../../../model/model.js";
import { Measurer } from "../../../store/measurer.js";
import { InputError, Problems } from "../../../support/errors.js";
import { type Reporter, recordNotices, silentReporter } from "../../../support/reporter.js";
import { readStudyData } from "../input/data.js";
import { measurementsFor, type OpenStudy } from "../input/open-study.js";
import type { StudySettings } from "../input/settings.js";
import type { StudyResults } from "../results.js";
import { StudyRun } from "../run.js";
import {
  dataDigest,
  type Manifest,
  RecordingStore,
  readManifest,
  resultsDigest,
  stageOf,
  withdrawReceipt,
  writeReceipt,
} from "./steps.js";

type Publish = (results: StudyResults, settings: StudySettings, reporter: Reporter) => Promise<unknown>;

/** Moves this process to the folder from which the study was submitted. */
export async function runStep(folder: string, step: number, reporter: Reporter, publish: Publish): Promise<void> {
  const manifest = await readManifest(folder);
  const { settings, steps } = manifest;
  if (!(step in steps)) throw new InputError(`${folder} has steps 0 to ${steps.length - 1}, but no step ${step}.`);
  process.chdir(manifest.workingDirectory);
  const store = new RecordingStore(join(settings.out, "store"), reporter);
  const findings = recordNotices(reporter);
  findings.notices.push(...manifest.notices);
  const study = await reopenStudy(manifest);
  const reports = stageOf(step, steps) === "report";
  // The report's job has no GPU, and computes nothing.
  await withBackend(reports ? {} : jobBackend(settings, process.env), reporter, async (backend) => {
    const measurer = new Measurer(store, backend, reporter, settings.precision);
    const run = new StudyRun(study, manifest.found, measurer, findings);
    let results: string | undefined;
    if (reports) {
      await requireMeasured(run, manifest);
      await publish(await run.results(), settings, reporter);
      results = await resultsDigest(settings.out);
    } else {
      await run.measure({ index: step, count: steps.length - 2 }).finally(() => measurer.close());
    }
    await writeReceipt(settings.out, steps[step], {
      keys: [...store.keys],
      computed: measurer.counts.computed,
      results,
    });
  });
}

/** Silently: the manifest has the notices of the check, which could still reach the Hub. */
async function reopenStudy({ settings, found, sources, dataDigest: checked }: Manifest): Promise<OpenStudy> {
  const problems = new Problems("study");
  const { addBos } = settings;
  const base = await openModel(settings.base, { addBos });
  const checkpoints = [];
  for (const [index, entry] of found.checkpoints.entries()) {
    const source = sources[index];
    const { log } = await readTrainerState(await resolveModelFolder(source));
    const model = { ...(await openModel(source, { base, addBos })), name: entry.name };
    checkpoints.push({ ...entry, source, log, model });
  }
  const models = { base, checkpoints, skipped: found.skipped };
  const data = await readStudyData(settings, problems, silentReporter, models);
  if (!data || problems.any) throw problems.toError();
  const study = { ...models, ...data, settings, measurements: measurementsFor(settings, models, data) };
  if ((await dataDigest(study)) === checked) return study;
  throw new InputError("The study's text or tasks have changed since it was submitted. Submit it again.");
}

/** The report's job has no GPU and one core, so it leaves what is missing to the next submission. */
async function requireMeasured(run: StudyRun, { settings, steps }: Manifest): Promise<void> {
  const { firstStepDone, parts } = await run.status();
  const done = [firstStepDone, ...parts.map((part) => part.done)];
  const lacking = steps.slice(0, -1).filter((_, step) => !done[step]);
  if (lacking.length === 0) return;
  for (const step of lacking) await withdrawReceipt(settings.out, step);
  throw new InputError(`The store lacks ${lacking.map(({ name }) => name).join(", ")}. Submit the study again.`);
}
