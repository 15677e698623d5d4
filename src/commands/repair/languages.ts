// Each language's text in three parts that share no passage: one to fit blends, one to choose among them, and one
// that only the figures see.
import { resolve } from "node:path";
import { textsInOrder } from "../../data/corpus-sample.js";
import { type ScoredTextOptions, scoredPassages } from "../../measure/passages.js";
import { InputError } from "../../support/errors.js";
import { Random } from "../../support/random.js";
import type { Reporter } from "../../support/reporter.js";
import type { CheckedSettings } from "./settings.js";

/** The parts are drawn from at least this much of a corpus. */
const LEAST_READ_BYTES = 2 ** 18;
/** In each part. */
const [FEWEST_DOCUMENTS, FEW_DOCUMENTS] = [4, 12];
/** Separate lines are cut as for a text of this size: to half a kilobyte at most, which keeps a step small. */
const CUT_AS_FOR_BYTES = 8192;

export interface RepairLanguage {
  name: string;
  role: "keep" | "restore";
  source: string;
  separateLines?: boolean;
  fit: string[];
  choice: string[];
  heldOut: string[];
}

/** Lines that go into no part: those on which the caller will score the blend, and those that it will train on. */
export type Withheld = Pick<ScoredTextOptions, "without" | "planned">;

export async function readLanguages(
  settings: CheckedSettings,
  reporter: Reporter,
  withheld: Withheld = {},
): Promise<RepairLanguage[]> {
  const { lossBytes, steps, batchBytes, seed, separateLines } = settings;
  const sampling = {
    bytes: Math.max(LEAST_READ_BYTES, 2 * lossBytes + 3 * steps * batchBytes),
    sizedFor: (all: number) => (separateLines ? Math.min(all, CUT_AS_FOR_BYTES) : Math.min(all / 3, lossBytes)),
    checkpoints: [resolve(settings.model)],
    ...{ seed, separateLines, reporter, ...withheld },
  };
  const languages: RepairLanguage[] = [];
  const owners = new Map<string, string>();
  for (const role of ["keep", "restore"] as const) {
    for (const [name, source] of Object.entries(settings[role])) {
      // A repeated passage could land in two parts.
      const distinct = [...new Set(textsInOrder(await scoredPassages(source, sampling)))];
      const documents = distinct.filter((document) => !owners.has(document));
      if (2 * documents.length < distinct.length) {
        const other = owners.get(distinct.find((document) => owners.has(document)) ?? "");
        throw new InputError(`Most of ${source} is also the text of ${other}. Give each language its own text.`);
      }
      for (const document of documents) owners.set(document, name);
      new Random(seed).shuffle(documents);
      languages.push({ name, role, source, separateLines, ...split(documents, source, lossBytes, reporter) });
    }
  }
  return languages;
}

function split(
  documents: string[],
  source: string,
  lossBytes: number,
  reporter: Reporter,
): Pick<RepairLanguage, "fit" | "choice" | "heldOut"> {
  const third = Math.floor(documents.length / 3);
  if (third < FEWEST_DOCUMENTS) {
    throw new InputError(
      `${source} has too little text: ${documents.length} distinct lines or passages. A repair needs ` +
        `${3 * FEWEST_DOCUMENTS} to fit, choose and report on separate text, and works best with 300 or more.`,
    );
  }
  const rest = [...documents];
  const takePart = (): string[] => {
    let count = 0;
    for (let room = lossBytes; room > 0 && count < third; ) room -= Buffer.byteLength(rest[count++]);
    return rest.splice(0, Math.max(FEWEST_DOCUMENTS, count));
  };
  const [heldOut, choice] = [takePart(), takePart()];
  if (heldOut.length < FEW_DOCUMENTS) {
    const wayOut = heldOut.length < third ? "Raise --loss-bytes." : "Give more text.";
    reporter.notice(`Only ${heldOut.length} passages of ${source} are held out, so its figures are rough. ${wayOut}`);
  }
  return { fit: rest, choice, heldOut };
}
