// Each form of parallel text as one or two `Side`s, ready to be paired.
import { fetchFloresPlus } from "../huggingface/datasets.js";
import { InputError } from "../support/errors.js";
import { isRecord } from "../support/files.js";
import { groupBy } from "../support/lists.js";
import type { Reporter } from "../support/reporter.js";
import { columnKey, findColumn, isLabelRow, type Row, shown, textColumnOf, textIn } from "./columns.js";
import { formatOf, stemOf } from "./file-format.js";
import { layoutOf } from "./plain-text.js";
import { chosenColumns, namedSource } from "./sources.js";
import { readTable } from "./table.js";
import { isBlank, readLines } from "./text-file.js";
import { type Declaration, readDeclaration } from "./udhr.js";

export interface Side {
  source: string;
  /** Set where the source itself names its language. */
  name?: string;
  sentences: string[];
  ids?: string[];
  /** The one split that the rows come from, where that is known. */
  split?: string;
  declaration?: Declaration;
}

const ID_COLUMNS = ["id", "index_id", "sentence_id", "sent_id"];

function sentencesIn(path: string, rows: Row[], column: string): string[] {
  return rows.map((row, index) => (row[column] === null ? "" : textIn(row, column, `${path}, row ${index + 1}`)));
}

export async function readSide(source: string, reporter?: Reporter): Promise<Side> {
  const named = await namedSource(source, ["udhr", "flores"]);
  if (named?.scheme === "udhr") {
    const declaration = await readDeclaration(named.name);
    return { source, name: named.name, sentences: [...declaration.values()].flat(), declaration };
  }
  if (named) {
    const [name, split = "dev"] = named.name.split(":");
    if (split !== "dev" && split !== "devtest") {
      throw new InputError(`${source}: FLORES+ has the splits dev and devtest. Write flores:${name}:devtest.`);
    }
    return { ...(await readSide(await fetchFloresPlus(name, split, { reporter }), reporter)), source, name, split };
  }
  const {
    path,
    columns: [chosen],
  } = await chosenColumns(source);
  if ((await formatOf(path)) === "text" && !chosen) {
    if ((await layoutOf(path)).kind === "text") return { source, sentences: await readLines(path) };
    throw new InputError(`${path} is a table, not one sentence a line. Write its column's number, as in ${path}#2.`);
  }
  const { columns, rows } = await readTable(path, {
    reporter,
    isHeader: isLabelRow,
    keepsBlankCells: true,
    keepsNeedlessQuotes: true,
  });
  const sentences = sentencesIn(path, rows, columns.length === 1 ? columns[0] : textColumnOf(path, columns, chosen));
  const idColumn = findColumn(columns, ID_COLUMNS);
  if (idColumn === undefined) return { source, sentences };
  // FLORES+ counts from 0 again in each split.
  const splitColumn = findColumn(columns, ["split"]);
  const splits = groupBy(rows, (row) => splitColumn && row[splitColumn]);
  const ids = sentencesIn(source, rows, idColumn).map((id, index) => {
    if (isBlank(id))
      throw new InputError(`${source}, row ${index + 1}, has no ${idColumn}. Give it one, or remove it.`);
    const plain = id.trim().replace(/^0*(\d+)(\.0+)?$/, "$1");
    return splitColumn && splits.size > 1 ? `${rows[index][splitColumn]}/${plain}` : plain;
  });
  return { source, sentences, ids, split: splitColumn && splits.size === 1 ? String(rows[0][splitColumn]) : undefined };
}

/** Both languages from one table. Columns of ids, numbers, licences and language codes are passed over. */
export async function readBothSides(given: string, reporter?: Reporter): Promise<[Side, Side]> {
  const { path, columns: chosen } = await chosenColumns(given);
  const twoSources = "Give two sources, one for each language, or choose two columns as FILE#FIRST,SECOND.";
  if (await namedSource(path, ["udhr", "flores"])) throw new InputError(`${path} is one language. ${twoSources}`);
  const table = await readTable(path, { reporter, isHeader: isLabelRow, keepsNeedlessQuotes: true });
  // Translation data sets on the Hub nest both languages under one key.
  const nested = table.rows.map((row) => row.translation).filter(isRecord);
  const rows = nested.length > 0 && nested.length === table.rows.length ? nested : table.rows;
  if (rows.length === 0) throw new InputError(`${path} has a header but no rows. Check that this is the right file.`);
  const isNumbers = (column: string): boolean => rows.every((row) => /^[\d\s.]*$/.test(String(row[column] ?? "")));
  const idKeys = ID_COLUMNS.map(columnKey);
  const isLicence = (column: string): boolean => rows.every((row) => /^CC[- ]?(BY|0)/.test(String(row[column])));
  const all = rows === nested ? Object.keys(rows[0]) : table.columns;
  const isCode = (column: string): boolean =>
    all.length > 2 && rows.every((row) => /^[a-z]{2,3}([_-]\w{2,4})?$/.test(String(row[column])));
  // Beside one other column, `id` is Indonesian.
  const isId = (column: string): boolean => all.length > 2 && idKeys.includes(columnKey(column));
  const columns =
    chosen.length > 0
      ? chosen.map((name) => textColumnOf(path, all, name))
      : all.filter((column) => ![isId, isNumbers, isLicence, isCode].some((isPassedOver) => isPassedOver(column)));
  if (columns.length !== 2) {
    throw new InputError(`${path} has ${columns.length} columns of text (${shown(columns)}), not 2. ${twoSources}`);
  }
  const unnamed = columns.every((column) => /^\d+$/.test(column));
  const codes = all.filter(isCode).map((column) => String(rows[0][column]));
  const inFileName = /(?:^|[._ ])([a-z]{2,3})[-_]([a-z]{2,3})$/.exec(stemOf(path))?.slice(1);
  const names = chosen.length > 0 ? undefined : codes.length === 2 ? codes : inFileName;
  const [first, second] = columns.map((column, index) => ({
    source: `${path}, column ${column}`,
    name: unnamed ? (names ?? ["first", "second"])[index] : column,
    sentences: sentencesIn(path, rows, column),
  }));
  for (const { source, sentences } of [first, second]) {
    if (sentences.length >= 20 && new Set(sentences).size * 10 <= sentences.length) {
      throw new InputError(`${source} holds labels, not sentences: nearly all its cells are repeats. ${twoSources}`);
    }
  }
  return [first, second];
}
