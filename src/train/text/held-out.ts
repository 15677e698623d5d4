// The text on which a run is scored. It depends on the corpora and on `heldOutBytes` alone, not even on the recipe's
// seed or tokenizer, so that runs on the same text can be compared.
import { streamCorpus } from "../../data/corpus.js";
import { firstDocuments } from "../../measure/documents.js";
import { sum } from "../../support/lists.js";
import { randomFor } from "../../support/random.js";
import type { Reporter } from "../../support/reporter.js";

/** A slice is drawn from this much of the start of a language's corpora. */
const SAMPLED_BYTES = 2 ** 24;
const MAX_SLICE_SHARE = 0.05;
/** Only the start of a long document is scored, so that a few of them do not make up the whole slice. */
const SCORED_START = /^.{1,1024}/su;

export interface HeldOut {
  /** What is scored, by language. */
  documents: Map<string, string[]>;
  /** What each language must not be trained on. */
  excluded: Map<string, Set<string>>;
}

export async function chooseHeldOut(
  training: Map<string, string[]>,
  given: Map<string, string[]>,
  maxBytes: number,
  reporter: Reporter,
): Promise<HeldOut> {
  const heldOut: HeldOut = { documents: new Map(), excluded: new Map() };
  if (maxBytes === 0) return heldOut;
  // A document that is scored only in part is kept out whole.
  const wholes: string[][] = [];
  for (const [language, sources] of given) {
    const bytes = Math.ceil(maxBytes / sources.length);
    const documents: string[][] = [];
    for (const source of sources) {
      const whole = await firstDocuments(streamCorpus(source, { reporter }), bytes, { cutsLast: false });
      wholes.push(whole);
      documents.push(await firstDocuments([whole], bytes));
    }
    heldOut.documents.set(language, documents.flat());
  }
  const fromFiles = wholes.flat();
  for (const [language, sources] of training) {
    const slice = given.has(language) ? [] : await drawSlice(sources, maxBytes, reporter);
    heldOut.excluded.set(language, new Set([...fromFiles, ...slice]));
    if (slice.length > 0) heldOut.documents.set(language, slice.map(scoredPart));
    else if (!given.has(language)) {
      reporter.notice(
        `${sources.join(", ")}: too few documents to hold any out, so there are no bits per byte for "${language}". ` +
          `Give --held-out ${language}=FILE.`,
      );
    }
  }
  return heldOut;
}

function scoredPart(document: string): string {
  return SCORED_START.exec(document)?.[0] ?? document;
}

async function drawSlice(sources: string[], maxBytes: number, reporter: Reporter): Promise<string[]> {
  // Holding a document out removes its repeats too, so they count towards its cost.
  const bytesOf = new Map<string, number>();
  for (const source of sources) {
    let read = 0;
    for await (const batch of streamCorpus(source, { reporter })) {
      for (const text of batch) {
        if (read >= SAMPLED_BYTES / sources.length) break;
        const bytes = Buffer.byteLength(text);
        bytesOf.set(text, (bytesOf.get(text) ?? 0) + bytes);
        read += bytes;
      }
      if (read >= SAMPLED_BYTES / sources.length) break;
    }
  }
  const candidates = [...bytesOf];
  randomFor("held-out").shuffle(candidates);
  let spare = sum(bytesOf.values()) * MAX_SLICE_SHARE;
  let scored = 0;
  const slice: string[] = [];
  for (const [text, bytes] of candidates) {
    if (scored >= maxBytes) break;
    if (bytes > spare) continue;
    slice.push(text);
    spare -= bytes;
    scored += Buffer.byteLength(scoredPart(text));
  }
  return slice;
}
