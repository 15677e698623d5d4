/** The first documents, until they hold `maxBytes` of UTF-8. The one that crosses the limit is cut there, by default. */
export async function firstDocuments(
  batches: AsyncIterable<string[]> | Iterable<string[]>,
  maxBytes: number,
  { cutsLast = true }: { cutsLast?: boolean } = {},
): Promise<string[]> {
  const documents: string[] = [];
  let room = maxBytes;
  for await (const batch of batches) {
    for (const document of batch) {
      const bytes = Buffer.byteLength(document);
      if (bytes >= room) {
        if (!cutsLast) return [...documents, document];
        const { read } = new TextEncoder().encodeInto(document, new Uint8Array(room));
        return read > 0 ? [...documents, document.slice(0, read)] : documents;
      }
      documents.push(document);
      room -= bytes;
    }
  }
  return documents;
}
