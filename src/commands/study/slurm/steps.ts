// A study as numbered steps, and what OUT/slurm records of them. Step 0 finds the hub and the neurons, then come the
// parts, and the last writes the report.
//
// The store's keys need every weight hashed, which is too much for a login node. So a step has a key of its own, from
// the sizes and times of the files. It only decides what is submitted: the jobs go by the store's keys.
import { randomBytes } from "node:crypto";
import { readdir, readFile, rm } from "node:fs/promises";
import { basename, join, resolve } from "node:path";
import { z } from "zod";
import { withBackend } from "../../../backend/open.js";
import { stampOfFolder } from "../../../checkpoint/series.js";
import { readTrainerState } from "../../../checkpoint/training-run.js";
import type { JobKind, JobStep, Submitted } from "../../../cluster/slurm/queue.js";
import { jobBackend } from "../../../cluster/slurm/script.js";
import { resolveModelFolder } from "../../../huggingface/models.js";
import { openModel } from "../../../model/model.js";
import { Measurer } from "../../../store/measurer.js";
import { Store } from "../../../store/store.js";
import { InputError, Problems } from "../../../support/errors.js";
import { digestOf, jsonText, kindOfPath, readJsonObject, VERSION, writeAtomically } from "../../../support/files.js";
import { type Reporter, recordNotices, silentReporter } from "../../../support/reporter.js";
import type { CheckResult } from "../input/check.js";
import { finalOf, type OpenStudy, withData } from "../input/open-study.js";
import { recordedSettings, type StudySettings } from "../input/settings.js";
import { partNames } from "../plan.js";
import type { StudyResults } from "../results.js";
import { StudyRun } from "../run.js";

export function stageOf(step: number, steps: readonly JobStep[]): JobKind {
  return step === 0 ? "first" : step === steps.length - 1 ? "report" : "parts";
}

/** Of the sentences, the tasks and the texts as they are measured. Reads no weights. */
export async function dataDigest(study: OpenStudy): Promise<string> {
  const measurements = [study.suite, ...Object.values(study.samples)].flatMap(({ all }) => all);
  measurements.push(...study.measurements.firing.values());
  const identities = [];
  for (const measurement of measurements) identities.push(await measurement.identity(finalOf(study).model));
  return digestOf(identities);
}

export async function stepsOf(study: OpenStudy, data: string, notices: readonly string[]): Promise<JobStep[]> {
  const recorded = recordedSettings(study.settings);
  const { name: _name, margin: _margin, out: _out, checkpoints: _checkpoints, skip: _skip, ...measured } = recorded;
  const models = [...study.checkpoints.map(({ model }) => model), study.base];
  const stamps = await Promise.all(
    models.map(async ({ checkpoint }) => [checkpoint.source, ...(await stampOfFolder(checkpoint.directory))]),
  );
  const first = digestOf([VERSION, measured, data, stamps.slice(-2), ...(study.measurements.health ? ["health"] : [])]);
  const parts = partNames(study).map((name, part) => ({
    name,
    key: digestOf([first, stamps[part], part === study.checkpoints.length]),
  }));
  const shown = [recorded, study.checkpoints.map(({ step }) => step), study.skipped, notices];
  return [
    { name: "the hub and the neurons", key: first },
    ...parts,
    { name: "the report", key: digestOf([parts, shown]) },
  ];
}

const FORMAT_VERSION = 1;
const MANIFEST = "manifest.json";
const FOLDER_NAME = /^(\d+)-[0-9a-f]{8}$/;

/**
 * The study as it was checked. Each submission has a folder with this, its scripts and its logs. The jobs are named
 * after the folder, so no job id has to be kept, and a submission may be cut off at any point.
 */
export interface Manifest {
  /** Where the settings' relative paths start. */
  workingDirectory: string;
  settings: StudySettings;
  found: CheckResult;
  /** Of the checkpoints in `found`. */
  sources: string[];
  notices: string[];
  dataDigest: string;
  steps: JobStep[];
}

export function slurmFolder(out: string): string {
  return resolve(out, "slurm");
}

export function nextFolder(out: string, earlier: readonly Submitted[]): string {
  const number = earlier.length > 0 ? Number.parseInt(basename(earlier[0].folder), 10) + 1 : 1;
  return join(slurmFolder(out), `${number}-${randomBytes(4).toString("hex")}`);
}

export async function writeManifest(folder: string, manifest: Manifest): Promise<void> {
  await writeAtomically(join(folder, MANIFEST), jsonText({ formatVersion: FORMAT_VERSION, ...manifest }));
}

async function readManifest(folder: string): Promise<Manifest> {
  const path = join(folder, MANIFEST);
  const values = await readJsonObject(path);
  if (values.formatVersion === FORMAT_VERSION && Array.isArray(values.steps)) return values as unknown as Manifest;
  throw new InputError(`${path} is not of this version of cptscope. Once its jobs have ended, remove ${folder}.`);
}

/** The newest comes first. */
export async function earlierSubmissions(out: string): Promise<Submitted[]> {
  if ((await kindOfPath(slurmFolder(out))) !== "folder") return [];
  const names = (await readdir(slurmFolder(out))).filter((name) => FOLDER_NAME.test(name));
  const submissions: Submitted[] = [];
  for (const name of names.sort((a, b) => Number.parseInt(b, 10) - Number.parseInt(a, 10))) {
    const folder = join(slurmFolder(out), name);
    if ((await kindOfPath(join(folder, MANIFEST))) !== "file") continue;
    submissions.push({ folder, steps: (await readManifest(folder)).steps });
  }
  return submissions;
}

/** A job that ends well leaves a receipt, which names the stored results of its step. */
const receiptSchema = z.object({
  formatVersion: z.literal(1),
  /** Keys of the store. */
  keys: z.array(z.string()),
  /** How many of them this job computed. */
  computed: z.int(),
  /** The report's receipt: a digest of results.json. */
  results: z.string().optional(),
});

export type Receipt = z.output<typeof receiptSchema>;

/** Keeps the key of every result that it has found or taken. */
class RecordingStore extends Store {
  readonly keys = new Set<string>();

  override async read(key: string): Promise<unknown> {
    const result = await super.read(key);
    if (result !== undefined) this.keys.add(key);
    return result;
  }

  override async write(key: string, label: string, result: unknown): Promise<void> {
    await super.write(key, label, result);
    this.keys.add(key);
  }
}

function pathOf(out: string, { key }: JobStep): string {
  return join(slurmFolder(out), "done", `${key}.json`);
}

/** Undefined if there is none, or if what it names has since been removed, damaged or replaced. */
export async function readReceipt(out: string, step: JobStep): Promise<Receipt | undefined> {
  const receipt = receiptSchema.safeParse(await readJsonObject(pathOf(out, step)).catch(() => undefined)).data;
  if (!receipt) return undefined;
  if (receipt.results !== undefined) {
    const hasPage = (await kindOfPath(join(out, "report.html"))) === "file";
    return hasPage && receipt.results === (await resultsDigest(out)) ? receipt : undefined;
  }
  const store = new Store(join(out, "store"), silentReporter);
  for (const key of receipt.keys) if ((await store.read(key)) === undefined) return undefined;
  return receipt;
}

async function resultsDigest(out: string): Promise<string> {
  return digestOf(await readFile(join(out, "results.json"), "utf8").catch(() => ""));
}

type Publish = (results: StudyResults, settings: StudySettings, reporter: Reporter) => Promise<unknown>;

/** One step on a compute node. It opens the checkpoints that the manifest names, not those that are there by now. */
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
    const receipt: Receipt = { formatVersion: 1, keys: [...store.keys], computed: measurer.counts.computed, results };
    await writeAtomically(pathOf(settings.out, steps[step]), JSON.stringify(receipt));
  });
}

/** Silently: the manifest has the notices of the check, which could still reach Hugging Face. */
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
  const study = await withData({ base, checkpoints, skipped: found.skipped }, settings, problems, silentReporter);
  if (!study || problems.any) throw problems.toError();
  if ((await dataDigest(study)) === checked) return study;
  throw new InputError("The study's text or tasks have changed since it was submitted. Submit it again.");
}

/** The report's job has no GPU and one core, so it leaves what is missing to the next submission. */
async function requireMeasured(run: StudyRun, { settings, steps }: Manifest): Promise<void> {
  const done = await run.stepsDone();
  const lacking = steps.slice(0, -1).filter((_, step) => !done[step]);
  if (lacking.length === 0) return;
  for (const step of lacking) await rm(pathOf(settings.out, step), { force: true });
  throw new InputError(`The store lacks ${lacking.map(({ name }) => name).join(", ")}. Submit the study again.`);
}
