import { writeFileSync } from "node:fs";
import { gzipSync } from "node:zlib";
import { stringify } from "csv-stringify/sync";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { readTable } from "../../src/data/table.js";
import { readLines } from "../../src/data/text-file.js";
import { readYamlFile } from "../../src/data/yaml-file.js";
import { InputError } from "../../src/support/errors.js";
import { recordNotices } from "../../src/support/reporter.js";
import { expectRefusal, fileOf, fixture, jsonLines } from "./samples.js";

const rows = [
  { id: "1", text: 'Dúirt sé, "Tá; níl."' },
  { id: "2", text: "一\u2028二 =cmd() <script>" },
  { id: "3", text: " Kaixo " },
];
const columns = ["id", "text"];
const written = (delimiter, options = {}) => stringify(rows, { header: true, delimiter, ...options });
const csv = written(",");
const utf16 = (text) => Buffer.from(text, "utf16le");

describe.each([{ columns }, {}])("with the options %j", (options) => {
  test.each([
    ["clean.csv", csv],
    ["bom.csv", `\uFEFF${csv}`],
    ["crlf.csv", csv.replaceAll("\n", "\r\n")],
    ["cr.csv", csv.replaceAll("\n", "\r")],
    ["cr-crlf.csv", csv.replaceAll("\n", "\r\r\n")],
    ["no-last-line-end.csv", csv.slice(0, -1)],
    ["excel-unicode.txt", utf16(`\uFEFF${written("\t")}`)],
    ["big-endian.csv", utf16(`\uFEFF${csv}`).swap16()],
    ["utf16-no-bom.csv", utf16(csv)],
    ["big-endian-no-bom.csv", utf16(csv).swap16()],
    ["semicolons.csv", written(";")],
    ["sep-line.csv", `sep=;\n${written(";")}`],
    ["pipes.csv", written("|")],
    ["commas.tsv", csv],
    ["quoted.tsv", written("\t")],
    ["all-quoted.tsv", written("\t", { quoted: true })],
    ["plain.tsv", written("\t", { quote: false })],
    ["title.csv", `My sentences\n${csv}`],
    ["padded-title.csv", `My sentences,\n,\n${csv},\n\n`],
    ["title-with-comma.csv", `Sentences, 2 May\n\n${csv}`],
    ["comment.tsv", `# made by a "script\n${written("\t")}`],
    ["empty-column.csv", csv.replaceAll("\n", ",\n")],
    ["joined.csv", csv.replace("3,", "\uFEFFid,text\n3,")],
    ["packed.csv.gz", gzipSync(csv)],
    ["lines.jsonl", `${jsonLines(rows)}\n`],
    ["lines.json", jsonLines(rows)],
    ["array.jsonl", JSON.stringify(rows, null, 2)],
    ["wrapped.json", JSON.stringify({ data: rows })],
    ["unnamed", jsonLines(rows)],
  ])("%s gives the clean table", async (name, content) => {
    expect(await readTable(fileOf(name, content), options)).toEqual({ columns, rows });
  });
});

test("required columns are found in any case and spacing", async () => {
  for (const path of [
    fileOf("a.csv", "Index ID, TEXT\n7, Dia\n"),
    fileOf("a.json", '[{"Index-Id": "7", "Text": "Dia"}]'),
  ]) {
    expect((await readTable(path, { columns: ["index_id", "text"] })).rows).toEqual([{ index_id: "7", text: "Dia" }]);
  }
});

test("Parquet gives plain numbers", async () => {
  const table = await readTable(fixture("parquet/gle_Latn.parquet"));
  expect(table.rows.map((row) => row.id)).toEqual([2, 0, 1]);
});

describe("quotes in TSV", () => {
  const textsIn = async (cells, reporter = undefined) => {
    const path = fileOf("a.tsv", `id\ttext\n${cells.map((cell, index) => `${index}\t${cell}\n`).join("")}`);
    return (await readTable(path, { reporter })).rows.map((row) => row.text);
  };

  test.each([
    [['"Go," he said.', '"Whole"']],
    [['"It opens here', "goes on", 'and closes"']],
    [['"Never closed', "next"]],
  ])("strays in %j stay, and join no rows", async (cells) => expect(await textsIn(cells)).toEqual(cells));

  test("a quoted cell may hold a line break", async () =>
    expect(await textsIn(['"a\nb"', "c"])).toEqual(["a\nb", "c"]));

  test("doubtful quoting is reported", async () => {
    const reporter = recordNotices();
    expect(await textsIn(['"Whole"'], reporter)).toEqual(["Whole"]);
    expect(await textsIn(['"a ""b"""', 'a 5" nail'], reporter)).toEqual(['a "b"', 'a 5" nail']);
    expect(reporter.notices).toEqual([expect.stringContaining("as CSV quoting"), expect.stringContaining("mixes")]);
  });
});

test.each([
  ["ansi.csv", Buffer.from("id,text\n1,a\n2,Tá sé\n", "latin1"), /line 3, is not valid UTF-8.*Windows-1252/],
  ["cut.csv", Buffer.from("id,text\n1,é").subarray(0, -1), /not valid UTF-8/],
  ["utf32.csv", utf16([..."\uFEFFid,text\n"].join("\0")), /not text in UTF-8 or UTF-16/],
  ["book.csv", "PK\x03\x04...", /workbook/],
  ["pointer.parquet", "version https://git-lfs.github.com/spec/v1\n", /git lfs pull/],
  ["cut.csv.gz", gzipSync(csv).subarray(0, 30), /unfinished gzip/],
  ["splits.json", JSON.stringify({ train: rows, test: rows }), /several lists of rows.*train.*test/],
  ["empty.csv", "\n", /is empty/],
  ["bare-comma.csv", "id,text\n1,a\n2,b, c\n3,d\n", /line 3, has 3 cells where line 1 has 2/],
  ["short.csv", "id,text\n1,a\nTotal\n", /line 3, has 1 cells/],
  ["open-quote.csv", 'id,text\n1,"a\n2,b\n', /stray quote/],
  ["twice.csv", "id,text,text\n1,a,b\n", /two columns named "text"/],
  ["other.csv", "id,words\n1,a\n", /no column "text"; it has "id", "words"/],
  ["cut.jsonl", '{"id": 1, "text": "a"}\n{"id": 2, "te', /line 2, is not a JSON object/],
  ["strings.json", '["a", "b"]', /row 1, is not a JSON object/],
  ["deep.json", `[{"text": ${"[".repeat(50_000)}${"]".repeat(50_000)}}]`, /32 levels/],
  ["wide.csv", `id,text${",x".repeat(1000)}\n`, /limit is 1000/],
])("%s is refused", (name, content, message) => expectRefusal(readTable(fileOf(name, content), { columns }), message));

test.each(["Tá an bád mall inniu.", "一只猫在上面。", "Кошка спит дома.", "बिल्ली सो रही है", "القطة نائمة"])(
  "%s is read as UTF-16 without a mark, and as UTF-8 with a stray zero",
  async (sentence) => {
    const lines = Array(20).fill(sentence);
    const text = `${lines.join("\n")}\n`;
    for (const bytes of [utf16(text), utf16(text).swap16()])
      expect(await readLines(fileOf("a.txt", bytes))).toEqual(lines);
    for (const last of [`${sentence}\0`, `${sentence}.\0`]) {
      expect(await readLines(fileOf("a.txt", `${text}${last}\n`))).toEqual([...lines, last]);
    }
  },
);

test("line ends and characters may straddle the chunks of a large file", async () => {
  for (const padding of [0, 1, 2, 3, 4]) {
    const lines = ["x".repeat(padding), ...Array(60_000).fill("山")];
    expect((await readLines(fileOf("a.txt", lines.join("\r\n")))).join("\n")).toBe(lines.join("\n"));
  }
});

test("whatever a CSV writer writes is read back", async () => {
  const cell = fc.string({ unit: fc.constantFrom(...'aé山 ,;|"\u2028\n'), maxLength: 8 }).map((text) => `${text}.`);
  const path = fileOf("a.csv", "");
  await fc.assert(
    fc.asyncProperty(
      fc.array(fc.record({ id: cell, text: cell }), { minLength: 1 }),
      fc.constantFrom(...",;|\t"),
      async (records, delimiter) => {
        writeFileSync(path, stringify(records, { header: true, delimiter }));
        expect((await readTable(path, { columns })).rows).toEqual(records);
      },
    ),
    { seed: 1, numRuns: 100 },
  );
});

test("any bytes give a result or a clear error", async () => {
  const pieces = fc.array(fc.constantFrom(...'a1,;\t"\n\r{}[]:&*!- \0\xff\xfe', "PAR1\x15", "\x1f\x8b"), {
    maxLength: 30,
  });
  const readers = [
    ["a.csv", readTable],
    ["a.json", readTable],
    ["a.yaml", readYamlFile],
  ].map(([name, read]) => [fileOf(name, ""), read]);
  await fc.assert(
    fc.asyncProperty(pieces, fc.constantFrom(...readers), async (parts, [path, read]) => {
      writeFileSync(path, parts.join(""), "latin1");
      const outcome = await read(path).catch((error) => error);
      expect(outcome instanceof InputError || !(outcome instanceof Error), String(outcome)).toBe(true);
    }),
    { seed: 1, numRuns: 200 },
  );
});

describe("YAML", () => {
  test("numbers, merges and a spreadsheet's encoding", async () => {
    const path = fileOf("a.yaml", utf16("\uFEFFbase: &b {lr: 1e-4}\r\nrun: {<<: *b, language: no}\r\n"));
    expect((await readYamlFile(path)).run).toEqual({ lr: 0.0001, language: "no" });
  });

  const laughs = [..."abcdefgh"].map((name, index) => `${name}: &n${index + 1} [${Array(9).fill(`*n${index}`)}]`);
  test.each([
    ["a: 1\na: 2", /not valid YAML.*line 2/],
    ["a: 1\n---\nb: 2", /several documents/],
    ["- a", /must hold settings/],
    ["", /must hold settings/],
    ["a: !!binary aGk=", /!!binary/],
    [`a: ${"[".repeat(100_000)}`, /32 levels/],
    ["a: &loop [*loop]", /32 levels|alias/],
    [`z: &n0 x\n${laughs.join("\n")}`, /alias/],
    [`a: ${"x".repeat(2 ** 20)}`, /limit/],
  ])("file %# is refused", (text, message) => expectRefusal(readYamlFile(fileOf("a.yaml", text)), message));
});
