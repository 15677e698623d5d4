// What a repair writes. No run writes over a `model/`, so one that is there must be the very model that this run would
// write. Users move these folders about, so only what lies inside is believed.
import { readdir, rm } from "node:fs/promises";
import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { digestOfTensor } from "../../checkpoint/tensor.js";
import { corpusDigest } from "../../data/corpus.js";
import { exportModel } from "../../model/export.js";
import { GENERATION_FILE, type Model, openWeights, type StoredWeights } from "../../model/model.js";
import { prepareCard } from "../../report/card.js";
import { InputError } from "../../support/errors.js";
import {
  jsonText,
  kindOfPath,
  readJsonIfPresent,
  VERSION,
  withScratchFolder,
  writeAtomically,
} from "../../support/files.js";
import { publishFolder } from "../../support/output-folder.js";
import { type Reporter, withProgress } from "../../support/reporter.js";
import { holdSameTokenizer } from "../../tokenizer/folder.js";
import { REPAIR } from "../declarations.js";
import { blendOf } from "./blends.js";
import type { OpenRepair } from "./open.js";
import {
  BLEND_FILES,
  healthTables,
  lossTable,
  REPAIR_FORMAT_VERSION,
  RESULTS_FILE,
  type RepairResult,
} from "./results.js";

export const MODEL_FOLDER = "model";
/** `{formatVersion, identity, take}`. Early models lack it, and are known by their content alone. */
const RECORD_FILE = "cptscope-repair.json";
const RECORD_FORMAT_VERSION = 1;

const PAGE_FILE = "report.html";

export type MeasuredRepair = Omit<RepairResult, "formatVersion" | "version" | "modelPath" | "reportPath" | "notices">;

/** Writes the results, and the model if it passed. The page is the caller's to write. */
export async function saveRepair(
  repair: OpenRepair,
  measured: MeasuredRepair,
  reporter: Reporter & { notices: string[] },
): Promise<RepairResult> {
  const { out } = repair.settings;
  const folder = join(out, MODEL_FOLDER);
  const blend = blendOf(repair, measured.take);
  if (await holdsModel(folder)) {
    if (!measured.ok)
      throw modelInTheWay(folder, `is an earlier run's. This run's checks fail (${measured.harms.join(" ")})`);
    await requireSameWeights(
      folder,
      blend,
      await openWrittenModel(folder, measured.identity, blend, reporter),
      reporter,
    );
    await describe(folder, repair, measured);
  } else {
    // An earlier run's figures must never lie beside this run's model.
    for (const name of [RESULTS_FILE, PAGE_FILE, ...BLEND_FILES]) await rm(join(out, name), { force: true });
    if (measured.ok)
      await publishFolder(folder, (into) =>
        exportModel(blend, into, reporter).then(() => describe(into, repair, measured)),
      );
  }
  const result: RepairResult = {
    ...{ formatVersion: REPAIR_FORMAT_VERSION, version: VERSION, ...measured },
    ...{ modelPath: measured.ok ? folder : null, reportPath: join(out, PAGE_FILE), notices: reporter.notices },
  };
  await writeAtomically(join(out, RESULTS_FILE), jsonText(result));
  return result;
}

/** Gives a model the card and the record that it lacks. */
async function describe(
  folder: string,
  { settings, sources, texts }: OpenRepair,
  measured: MeasuredRepair,
): Promise<void> {
  const digests = new Map<string, string>();
  for (const { source } of texts) digests.set(source, await corpusDigest(source, { purpose: "scoring" }));
  const languages = Object.keys(settings.keep);
  const writeCard = await prepareCard({ command: REPAIR, settings, models: sources, texts: digests, languages });
  const done = sources.add
    ? "ADD, a chat model, with a part of each tensor's change from BASE to MODEL added, so as to keep MODEL's gain and restore ADD's answers."
    : "MODEL, with each tensor taken part of the way back to BASE, so as to keep MODEL's gain and undo its forgetting.";
  const content = [...lossTable(measured), ...healthTables(measured)];
  await writeCard(folder, [`${done} No weight was trained.`, measured.verdict, { title: "Measured", content }]);
  if ((await kindOfPath(join(folder, RECORD_FILE))) !== "missing") return;
  const record = { formatVersion: RECORD_FORMAT_VERSION, identity: measured.identity, take: measured.take };
  await writeAtomically(join(folder, RECORD_FILE), jsonText(record));
}

export async function holdsModel(folder: string): Promise<boolean> {
  const kind = await kindOfPath(folder);
  return kind === "file" || (kind === "folder" && (await readdir(folder)).some((name) => name[0] !== "."));
}

/** `fault` goes on from "model/". */
function modelInTheWay(folder: string, fault: string): InputError {
  return new InputError(
    `${folder} ${fault}, and no run writes over a model. Move it away, or choose another --out. What was measured ` +
      "beside it is used again.",
  );
}

/** Checks all that can be known before the blend is chosen. `model` is the checkpoint, or any blend of it. */
export async function openWrittenModel(
  folder: string,
  identity: string,
  model: Model,
  reporter: Reporter,
): Promise<StoredWeights> {
  const written = await openWeights(folder, { reporter }).catch((error: unknown) => {
    if (!(error instanceof InputError)) throw error;
    throw modelInTheWay(folder, `holds no whole model (${error.message})`);
  });
  const { formatVersion = RECORD_FORMAT_VERSION, identity: recorded = identity } = await readJsonIfPresent(
    join(folder, RECORD_FILE),
  );
  if (formatVersion !== RECORD_FORMAT_VERSION)
    throw modelInTheWay(folder, `has a ${RECORD_FILE} that this release cannot read`);
  if (recorded !== identity) throw modelInTheWay(folder, "holds a model that other settings made");
  const generation = await readJsonIfPresent(join(folder, GENERATION_FILE));
  const likenesses = {
    config: isDeepStrictEqual(written.architecture, model.architecture),
    "tokenizer or chat template": await withScratchFolder((fresh) =>
      model.tokenizer.saveTo(fresh).then(() => holdSameTokenizer(fresh, folder)),
    ),
    "generation config": isDeepStrictEqual(generation, model.generation?.settings ?? {}),
  };
  for (const [part, isAlike] of Object.entries(likenesses)) {
    if (!isAlike) throw modelInTheWay(folder, `has another ${part} than ${model.name} has now`);
  }
  return written;
}

/** Value by value. */
function requireSameWeights(
  folder: string,
  blend: Model,
  { tensors }: StoredWeights,
  reporter: Reporter,
): Promise<void> {
  return withProgress(reporter, "Checking the model", blend.tensors.size, async (progress) => {
    for (const name of new Set([...blend.tensors.keys(), ...tensors.keys()])) {
      const digests = [blend.tensors.get(name), tensors.get(name)].map((tensor) => tensor && digestOfTensor(tensor));
      const [wanted, found] = await Promise.all(digests);
      if (wanted !== found) throw modelInTheWay(folder, `is not the blend that this run chose (${name} differs)`);
      progress.advance(1);
    }
  });
}
