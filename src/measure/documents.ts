import { streamCorpus } from "../data/corpus.js";
import type { Reporter } from "../support/reporter.js";

export function readDocuments(
  source: string,
  { maxBytes, reporter }: { maxBytes: number; reporter?: Reporter },
): Promise<string[]> {
  return firstDocuments(streamCorpus(source, { reporter }), maxBytes);
}

/** The first documents, until they hold `maxBytes` of UTF-8. The one that crosses the limit is cut there. */
export async function firstDocuments(
  batches: AsyncIterable<string[]> | Iterable<string[]>,
  maxBytes: number,
): Promise<string[]> {
  const documents: string[] = [];
  let room = maxBytes;
  for await (const batch of batches) {
    for (const document of batch) {
      const bytes = Buffer.byteLength(document);
      if (bytes >= room) {
        const { read } = new TextEncoder().encodeInto(document, new Uint8Array(room));
        return read > 0 ? [...documents, document.slice(0, read)] : documents;
      }
      documents.push(document);
      room -= bytes;
    }
  }
  return documents;
}
