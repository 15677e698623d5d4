// Bytes in, lines out: the one place that knows about compression, encodings, line ends, and which format a file has.
// Old 8-bit encodings are refused, not guessed: Windows-1252, Windows-1251 and GBK cannot be told apart safely.
import { createReadStream } from "node:fs";
import { stat } from "node:fs/promises";
import { basename, extname } from "node:path";
import { pipeline } from "node:stream";
import { createGunzip } from "node:zlib";
import { getBOMEncoding } from "@exodus/bytes/encoding-lite.js";
import { codeOf, InputError, messageOf } from "../support/errors.js";
import { refuseLfsPointer } from "../support/files.js";
import { isZstd, unpackZstd, ZstdError } from "./zstd.js";

export const MEBI = 2 ** 20;
const MAX_LINE_CHARACTERS = 16 * MEBI;
const MAX_WHOLE_FILE_CHARACTERS = 128 * MEBI;
const MAX_WHOLE_FILE_LINES = 5_000_000;
const SNIFFED_BYTES = 16 * 1024;
const SAVE_AS_UTF8 = 'Save it as UTF-8 ("CSV UTF-8" in Excel), or convert it with "iconv -f ENCODING -t UTF-8".';

/** CR CR LF is what Python's csv module writes on Windows. U+2028 and U+0085 are text, not line ends. */
const LINE_END = /\r{0,2}\n/;
/** Only where most lines end in a lone CR, as from old Macs. Elsewhere one is a stray, and would shift the lines after it. */
const ANY_LINE_END = /\r{0,2}\n|\r/;

/** First bytes, read as Latin-1, of files that are often mistaken for data we can read. */
const FOREIGN_FORMATS: [signature: string, explanation: string][] = [
  ["PK\x03\x04", "a ZIP archive or a workbook. Unpack it, or save the sheet as CSV"],
  ["\xd0\xcf\x11\xe0", "an Office document. Save it as CSV or plain text"],
  ["\xfd7zXZ", 'compressed with xz. Unpack it with "xz -d"'],
  ["BZh91AY", 'compressed with bzip2. Unpack it with "bzip2 -d"'],
  ["%PDF-", "a PDF document. Save its text as plain text"],
];

async function requireFile(path: string): Promise<void> {
  const found = await stat(path).catch((error) => {
    const isMissing = ["ENOENT", "ENOTDIR"].includes(codeOf(error) ?? "");
    throw isMissing ? new InputError(`${path} is missing. Check the path.`) : unreadable(path, error);
  });
  if (found.isDirectory()) throw new InputError(`${path} is a folder. Name a file in it.`);
  // Every source is opened more than once, and a pipe would lose its start.
  if (!found.isFile()) throw new InputError(`${path} is a pipe or a device. Save its content to a file first.`);
}

function unreadable(path: string, error: unknown): InputError {
  if (error instanceof ZstdError) return new InputError(`${path} is ${error.message}.`);
  return new InputError(
    codeOf(error)?.startsWith("Z_")
      ? `${path} is a damaged or unfinished gzip file (${messageOf(error)}). Copy or download it again.`
      : `${path} cannot be read (${messageOf(error)}). Check the file and its permissions.`,
  );
}

/** The file's bytes as they lie on disk. The file is closed by the time the generator ends. */
export async function* streamStoredBytes(path: string): AsyncGenerator<Buffer> {
  await requireFile(path);
  const file = createReadStream(path, { highWaterMark: 256 * 1024 });
  const closed = new Promise<void>((resolve) => file.once("close", resolve));
  try {
    yield* file;
  } catch (error) {
    throw unreadable(path, error);
  } finally {
    file.destroy();
    await closed;
  }
}

/** The first `count` bytes or more of a stream, and then the whole stream again. */
async function peek(chunks: AsyncGenerator<Buffer>, count: number): Promise<[Buffer, AsyncGenerator<Buffer>]> {
  let head: Buffer = Buffer.alloc(0);
  while (head.length < count) {
    const next = await chunks.next();
    if (next.done) break;
    head = Buffer.concat([head, next.value]);
  }
  async function* whole(): AsyncGenerator<Buffer> {
    yield head;
    yield* chunks;
  }
  return [head, whole()];
}

/** By a file's first bytes. A failure of the pipeline reaches us through the stream that we read. */
export function unpackerFor(head: Buffer): ((chunks: AsyncIterable<Buffer>) => AsyncIterable<Buffer>) | undefined {
  const start = head.toString("hex", 0, 4);
  if (start.startsWith("1f8b")) return (chunks) => pipeline(chunks, createGunzip({ chunkSize: 65536 }), () => {});
  return isZstd(head) ? unpackZstd : undefined;
}

/** The file's bytes, unpacked if they are gzip or zstd, whatever its name says. */
export async function* streamBytes(path: string): AsyncGenerator<Buffer> {
  const stored = streamStoredBytes(path);
  try {
    const [head, chunks] = await peek(stored, 4);
    yield* unpackerFor(head)?.(chunks) ?? chunks;
  } catch (error) {
    throw error instanceof InputError ? error : unreadable(path, error);
  } finally {
    await stored.return(undefined);
  }
}

/** UTF-16 without a byte order mark shows in its white space, which read as bytes has a zero beside it. */
function encodingOf(head: Buffer): string {
  const spacesAs = (encoding: string): number => new TextDecoder(encoding).decode(head).split(/[ \n]/).length - 1;
  const wide = spacesAs("utf-16be") > spacesAs("utf-16le") ? "utf-16be" : "utf-16le";
  return getBOMEncoding(head) ?? (4 * spacesAs(wide) > spacesAs("utf-8") ? wide : "utf-8");
}

function lineEndIn(text: string): RegExp | undefined {
  const [all, feeds] = [ANY_LINE_END, LINE_END].map((end) => text.split(end).length - 1);
  return all === 0 ? undefined : all > 2 * feeds ? ANY_LINE_END : LINE_END;
}

function refuseNonText(path: string, head: Buffer, encoding: string): void {
  const start = head.toString("latin1", 0, 32);
  refuseLfsPointer(start, path);
  const foreign = FOREIGN_FORMATS.find(([signature]) => start.startsWith(signature));
  if (foreign) throw new InputError(`${path} is ${foreign[1]}.`);
  const text = new TextDecoder(encoding).decode(head);
  const controls = [...text].filter((character) => character < "\t").length;
  if (controls > text.length / 100) {
    throw new InputError(`${path} is not text in UTF-8 or UTF-16: it holds control bytes. ${SAVE_AS_UTF8}`);
  }
}

/** Batches of lines without their ends. A last line end does not start another line. */
export async function* streamLines(path: string, maxLine = MAX_LINE_CHARACTERS): AsyncGenerator<string[]> {
  const bytes = streamBytes(path);
  try {
    const [head, chunks] = await peek(bytes, SNIFFED_BYTES);
    const sniffed = head.subarray(0, SNIFFED_BYTES);
    const encoding = encodingOf(sniffed);
    refuseNonText(path, sniffed, encoding);
    const decoder = new TextDecoder(encoding, { fatal: true });
    let linesRead = 0;
    let lineEnd: RegExp | undefined;
    let unfinished = "";
    let heldBack = ""; // Carriage returns whose line feed may open the next chunk.
    const split = (chunk?: Buffer): string[] => {
      let text: string;
      try {
        text = heldBack + decoder.decode(chunk, { stream: chunk !== undefined });
      } catch {
        const lossy = heldBack + new TextDecoder(encoding).decode(chunk);
        const before = lossy.slice(0, Math.max(0, lossy.indexOf("\uFFFD", linesRead > 0 ? 3 : 0)));
        const line = linesRead + before.split(lineEnd ?? lineEndIn(before) ?? LINE_END).length;
        throw new InputError(
          `${path}, line ${line}, is not valid ${encoding.toUpperCase()}: the file is cut short or has another ` +
            `encoding, such as Windows-1252. ${SAVE_AS_UTF8}`,
        );
      }
      heldBack = chunk ? (/\r{1,2}$/.exec(text.slice(-2))?.[0] ?? "") : "";
      text = text.slice(0, text.length - heldBack.length);
      lineEnd ??= lineEndIn(text);
      const lines = text.split(lineEnd ?? LINE_END);
      lines[0] = unfinished + lines[0];
      if (lines[0].length > maxLine) {
        throw new InputError(
          `${path}, line ${linesRead + 1}, has more than ${maxLine} characters, the limit. Break it into lines.`,
        );
      }
      unfinished = lines.pop() ?? "";
      if (!chunk && unfinished !== "") lines.push(unfinished);
      linesRead += lines.length;
      // Joining files with `cat` leaves their byte order marks at the starts of lines.
      return lines.map((line) => (line[0] === "\uFEFF" ? line.slice(1) : line));
    };
    for await (const chunk of chunks) yield split(chunk);
    yield split();
  } finally {
    await bytes.return(undefined);
  }
}

/** All the lines of a file that has to fit in memory. */
export async function readLines(path: string, maxCharacters = MAX_WHOLE_FILE_CHARACTERS): Promise<string[]> {
  const lines: string[] = [];
  let characters = 0;
  for await (const batch of streamLines(path, maxCharacters)) {
    for (const line of batch) {
      characters += line.length + 1;
      lines.push(line);
    }
    if (characters > maxCharacters || lines.length > MAX_WHOLE_FILE_LINES) {
      const limit = characters > maxCharacters ? `${maxCharacters} characters` : `${MAX_WHOLE_FILE_LINES} lines`;
      throw new InputError(`${path} has more than ${limit}, the limit for this kind of file. Use a part of it.`);
    }
  }
  return lines;
}

/** A blank row by which a reader says that a document surely ends. No line of a file is equal to it. */
export const DOCUMENT_BREAK = "\n\f\n";

/** Holds nothing that a reader would see. */
export function isBlank(text: string): boolean {
  return !/[^\s\u200B]/.test(text);
}

type FileFormat = "parquet" | "arrow" | "json" | "delimited" | "text";

const FORMAT_OF_EXTENSION = new Map<string, FileFormat>([
  [".parquet", "parquet"],
  [".arrow", "arrow"],
  [".json", "json"],
  [".jsonl", "json"],
  [".ndjson", "json"],
  [".csv", "delimited"],
  [".tsv", "delimited"],
  [".tab", "delimited"],
]);

const MARKUP = /^<(\?xml|!doctype|html|tmx|xliff|mediawiki|mteval|(?:src|ref|tst)set|seg)[\s>]/i;

function withoutCompression(path: string): string {
  return basename(path).replace(/\.(gz|zstd?)$/i, "");
}

/** `a/test.jsonl.gz` gives `test`. */
export function stemOf(path: string): string {
  return basename(withoutCompression(path), extname(withoutCompression(path)));
}

/** `a/test.JSONL.gz` gives `.jsonl`. */
export function extensionOf(path: string): string {
  return extname(withoutCompression(path)).toLowerCase();
}

export function isNamedAsTable(path: string): boolean {
  return FORMAT_OF_EXTENSION.has(extensionOf(path));
}

/** Looks inside too, because a table read as plain text would give its markup as sentences. */
export async function formatOf(path: string): Promise<FileFormat> {
  const head = await openingOf(path);
  if (head.startsWith("PAR1\x15")) return "parquet";
  const markup = MARKUP.exec(head)?.[1].toLowerCase();
  if (markup) {
    const kind = /<tmx\b/i.test(head) ? "TMX" : markup.endsWith("set") ? "an SGML test set" : "XML or HTML";
    throw new InputError(
      `${path} is ${kind}, whose markup would be read as language. Save its text alone, one sentence or document a line.`,
    );
  }
  const named = FORMAT_OF_EXTENSION.get(extensionOf(path));
  if (named) return named;
  if (/^(\[\s*)?\{\s*"[^"\n]*"\s*:/.test(head)) return "json";
  const firstLines = head.split(/[\r\n]+/, 5).map((line) => line.split("\t"));
  const isHeader = (cells: string[]): boolean => cells.length > 1 && cells.some((cell) => /^"?text"?$/i.test(cell));
  return firstLines.some(isHeader) ? "delimited" : "text";
}

/** A file's start, after any byte order mark and white space. Dropping zero bytes reads ASCII from UTF-16 as well. */
export async function openingOf(path: string): Promise<string> {
  for await (const chunk of streamBytes(path)) {
    return chunk
      .toString("latin1")
      .replaceAll("\0", "")
      .replace(/^(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?\s*/, "");
  }
  return "";
}
