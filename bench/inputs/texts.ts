// English, Irish and French text. Samples are written out as files, so that every contender reads the very same ones.
import { copyFile } from "node:fs/promises";
import { join } from "node:path";
import { stringify } from "csv-stringify/sync";
import { readParallel } from "../../dist/data/parallel.js";
import { readTable } from "../../dist/data/table.js";
import { InputError } from "../../dist/support/errors.js";
import { kindOfPath, writeAtomically } from "../../dist/support/files.js";
import { samplePositions } from "../../dist/support/random.js";
import { loadTokenizer, type Tokenizer } from "../../dist/tokenizer/tokenizer.js";
import { trainTokenizer } from "../../dist/tokenizer/train.js";
import type { Bench } from "../case.js";

const FLORES = { eng: "flores/eng_Latn.dev", gle: "flores/gle_Latn.dev", fra: "flores/fra_Latn.dev" };
const SIB200 = "sib200/gle_Latn";
const SIB200_WHOLE_FILES = ["train.tsv", "labels.txt"];
const CORPORA = { eng: "corpus/en.txt.gz", gle: "corpus/ga.txt.gz" };

export async function checkData(data: string): Promise<void> {
  const topics = [...SIB200_WHOLE_FILES, "test.tsv"].map((name) => join(SIB200, name));
  for (const path of [...Object.values(FLORES), ...topics, ...Object.values(CORPORA)].map((file) => join(data, file))) {
    if ((await kindOfPath(path)) !== "file") throw new InputError(`${path} is missing. See Data in bench/README.md.`);
  }
}

export function corpora({ data }: Bench): Record<keyof typeof CORPORA, string> {
  return { eng: join(data, CORPORA.eng), gle: join(data, CORPORA.gle) };
}

export async function floresSentences(
  { data }: Bench,
  limit?: number,
  other: keyof typeof FLORES = "gle",
): Promise<string[][]> {
  const files = [FLORES.eng, FLORES[other]].map((file) => join(data, file));
  return (await readParallel(files, { limit })).sentences;
}

export async function floresSample(bench: Bench, pairs: number, other: keyof typeof FLORES = "gle"): Promise<string[]> {
  const sides = await floresSentences(bench, pairs, other);
  if (sides[0].length < pairs)
    throw new InputError(`FLORES has ${sides[0].length} pairs, not ${pairs}. Lower --pairs.`);
  const files = ["eng", other].map((language) => join(bench.temporary, `flores-${other}-${pairs}`, `${language}.txt`));
  for (const [side, file] of files.entries()) await writeAtomically(file, `${sides[side].join("\n")}\n`);
  return files;
}

/** A SIB-200 folder with all the shots and a sample of the test items. */
export async function sib200Sample({ data, temporary }: Bench, items: number): Promise<string> {
  const folder = join(temporary, `sib200-${items}`);
  const { rows } = await readTable(join(data, SIB200, "test.tsv"));
  if (rows.length < items) throw new InputError(`SIB-200 has ${rows.length} test items, not ${items}. Lower --items.`);
  const sample = samplePositions(rows.length, items).map((row) => rows[row]);
  await writeAtomically(join(folder, "test.tsv"), stringify(sample, { header: true, delimiter: "\t" }));
  for (const name of SIB200_WHOLE_FILES) {
    if ((await kindOfPath(join(folder, name))) === "missing")
      await copyFile(join(data, SIB200, name), join(folder, name));
  }
  return folder;
}

/** For generated models whose vocabulary is too small for SmolLM2's tokenizer. */
export async function floresTokenizer(bench: Bench): Promise<Tokenizer> {
  const folder = join(bench.temporary, "tokenizer");
  if ((await kindOfPath(folder)) === "missing")
    await trainTokenizer((await floresSentences(bench)).flat(), 4096, folder);
  return loadTokenizer(folder);
}
