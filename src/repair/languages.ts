// Each language's text in three parts that share no document: one to fit blends, one to choose among them, and one
// that only the figures see.
import { checkCorpus, streamCorpus } from "../data/corpus.js";
import { byteCount, firstDocuments, withLongOnesCut } from "../measure/documents.js";
import { InputError } from "../support/errors.js";
import { Random } from "../support/random.js";
import type { Reporter } from "../support/reporter.js";
import type { CheckedSettings } from "./settings.js";

/** The parts are drawn from at least this much of the start of a corpus, so that they cover many of its subjects. */
const LEAST_READ_BYTES = 2 ** 18;
/** In each part. */
const [FEWEST_DOCUMENTS, FEW_DOCUMENTS] = [4, 12];
/** Documents are cut as for a text of this size: to half a kilobyte at most, which keeps a step small. */
const CUT_AS_FOR_BYTES = 8192;

export interface Language {
  name: string;
  role: "keep" | "restore";
  source: string;
  fit: string[];
  choice: string[];
  heldOut: string[];
}

/** `withheld` are documents on which the caller will score the blend. They go into no part. */
export async function readLanguages(
  settings: CheckedSettings,
  reporter: Reporter,
  withheld: ReadonlySet<string> = new Set(),
): Promise<Language[]> {
  const { lossBytes, steps, batchBytes, seed } = settings;
  const readBytes = Math.max(LEAST_READ_BYTES, 2 * lossBytes + 3 * steps * batchBytes);
  const languages: Language[] = [];
  const owners = new Map<string, string>();
  for (const role of ["keep", "restore"] as const) {
    for (const [name, source] of Object.entries(settings[role])) {
      await checkCorpus(source, { reporter });
      const start = await firstDocuments(streamCorpus(source, { reporter }), readBytes, { cutsLast: false });
      const free = start.filter((document) => !withheld.has(document));
      if (free.length < start.length) {
        const count = start.length - free.length;
        reporter.notice(`${source}: ${count} documents are held out for scoring, so the repair does not see them.`);
      }
      const read = await firstDocuments([free], readBytes);
      // A repeated document could land in two parts.
      const distinct = [...new Set(withLongOnesCut(read, Math.min(byteCount(read), CUT_AS_FOR_BYTES)))];
      const documents = distinct.filter((document) => !owners.has(document));
      if (2 * documents.length < distinct.length) {
        const other = owners.get(distinct.find((document) => owners.has(document)) ?? "");
        throw new InputError(`Most of ${source} is also the text of ${other}. Give each language its own text.`);
      }
      for (const document of documents) owners.set(document, name);
      new Random(seed).shuffle(documents);
      languages.push({ name, role, source, ...(await split(documents, source, lossBytes, reporter)) });
    }
  }
  return languages;
}

async function split(
  documents: string[],
  source: string,
  lossBytes: number,
  reporter: Reporter,
): Promise<Pick<Language, "fit" | "choice" | "heldOut">> {
  const third = Math.floor(documents.length / 3);
  if (third < FEWEST_DOCUMENTS) {
    throw new InputError(
      `${source} has too little text: ${documents.length} distinct lines or passages. A repair needs ` +
        `${3 * FEWEST_DOCUMENTS} to fit, choose and report on separate text, and works best with 300 or more.`,
    );
  }
  const rest = [...documents];
  const takePart = async (): Promise<string[]> => {
    const { length } = await firstDocuments([rest], lossBytes, { cutsLast: false });
    return rest.splice(0, Math.min(third, Math.max(FEWEST_DOCUMENTS, length)));
  };
  const [heldOut, choice] = [await takePart(), await takePart()];
  if (heldOut.length < FEW_DOCUMENTS) {
    const wayOut = heldOut.length < third ? "Raise --loss-bytes." : "Give more text.";
    reporter.notice(`Only ${heldOut.length} documents of ${source} are held out, so its figures are rough. ${wayOut}`);
  }
  return { fit: rest, choice, heldOut };
}
