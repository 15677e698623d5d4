// A repair's `model/`. No run writes over one, so one that is there must be the very model that this run would write.
// Users move these folders about, so only what lies inside is believed.
import { mkdtemp, readdir, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { digestOfTensor } from "../../checkpoint/tensor.js";
import { exportModel } from "../../model/export.js";
import { GENERATION_FILE, type Model, openWeights, type StoredWeights } from "../../model/model.js";
import { InputError } from "../../support/errors.js";
import { jsonText, kindOfPath, readJsonObject, writeAtomically } from "../../support/files.js";
import { publishFolder } from "../../support/output-folder.js";
import type { Reporter } from "../../support/reporter.js";
import { holdSameTokenizer } from "../../tokenizer/folder.js";

export const MODEL_FOLDER = "model";
/** `{formatVersion, identity, take}`. Early models lack it, and are known by their content alone. */
const RECORD_FILE = "cptscope-repair.json";
const RECORD_FORMAT_VERSION = 1;

export async function holdsModel(folder: string): Promise<boolean> {
  const kind = await kindOfPath(folder);
  return kind === "file" || (kind === "folder" && (await readdir(folder)).some((name) => name[0] !== "."));
}

/** `fault` goes on from "model/". */
export function modelInTheWay(folder: string, fault: string): InputError {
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
  const readIfThere = async (name: string): Promise<Record<string, unknown> | undefined> =>
    (await kindOfPath(join(folder, name))) === "file" ? readJsonObject(join(folder, name)) : undefined;
  const written = await openWeights(folder, { reporter }).catch((error: unknown) => {
    if (!(error instanceof InputError)) throw error;
    throw modelInTheWay(folder, `holds no whole model (${error.message})`);
  });
  const record = await readIfThere(RECORD_FILE);
  if (record && record.formatVersion !== RECORD_FORMAT_VERSION) {
    throw modelInTheWay(folder, `has a ${RECORD_FILE} that this release cannot read`);
  }
  if (record && record.identity !== identity) throw modelInTheWay(folder, "holds a model that other settings made");
  const likenesses = {
    config: isDeepStrictEqual(written.architecture, model.architecture),
    "tokenizer or chat template": await holdsTokenizerOf(model, folder),
    "generation config": isDeepStrictEqual(await readIfThere(GENERATION_FILE), model.generation?.settings),
  };
  for (const [part, isAlike] of Object.entries(likenesses)) {
    if (!isAlike) throw modelInTheWay(folder, `has another ${part} than ${model.name} has now`);
  }
  return written;
}

async function holdsTokenizerOf({ tokenizer }: Model, folder: string): Promise<boolean> {
  const fresh = await mkdtemp(join(tmpdir(), "cptscope-"));
  try {
    await tokenizer.saveTo(fresh);
    return await holdSameTokenizer(fresh, folder);
  } finally {
    await rm(fresh, { recursive: true, force: true });
  }
}

/** Afterwards `folder` holds `blend`, with its record and card: newly written, or found there and compared value by value. */
export async function provideModel(
  folder: string,
  blend: Model,
  { identity, take }: { identity: string; take: string },
  writeCard: (place: string) => Promise<void>,
  reporter: Reporter,
): Promise<void> {
  const writeRecord = async (place: string): Promise<void> => {
    await writeCard(place);
    if ((await kindOfPath(join(place, RECORD_FILE))) !== "missing") return;
    await writeAtomically(join(place, RECORD_FILE), jsonText({ formatVersion: RECORD_FORMAT_VERSION, identity, take }));
  };
  if (!(await holdsModel(folder))) {
    return publishFolder(folder, (temporary) =>
      exportModel(blend, temporary, reporter).then(() => writeRecord(temporary)),
    );
  }
  const { tensors } = await openWrittenModel(folder, identity, blend, reporter);
  const progress = reporter.progress("Checking the model", blend.tensors.size);
  try {
    for (const name of new Set([...blend.tensors.keys(), ...tensors.keys()])) {
      const digests = [blend.tensors.get(name), tensors.get(name)].map((tensor) => tensor && digestOfTensor(tensor));
      const [wanted, found] = await Promise.all(digests);
      if (wanted !== found) throw modelInTheWay(folder, `is not the blend that this run chose (${name} differs)`);
      progress.advance(1);
    }
  } finally {
    progress.finish();
  }
  await writeRecord(folder);
}
