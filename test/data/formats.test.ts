// Text as collections and tools really leave it.
import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { checkCorpus, streamCorpus } from "../../src/data/corpus.js";
import { readParallel } from "../../src/data/parallel.js";
import { readTable } from "../../src/data/table.js";
import { recordNotices } from "../../src/support/reporter.js";
import { loadTokenizer } from "../../src/tokenizer/tokenizer.js";
import { BASE } from "../fixtures.js";
import { expectRefusal, fileOf, fixture, folderOf } from "./samples.js";

const lines = ["Tá an bád mall.", "Tá sé fuar.", "Cá bhfuil an cat?"];
const each = (write) => lines.map(write).join("\n");
async function documentsOf(source, reporter?) {
  const batches = [];
  for await (const batch of streamCorpus(source, { reporter })) batches.push(batch);
  return batches.flat();
}
const arrow = readFileSync(fixture("data-00000-of-00001.arrow"));

test.each([
  ["zstd", () => fixture("sentences.txt.zst")],
  [
    "a folder from datasets",
    () => folderOf({ "data-00000-of-00001.arrow": arrow, "cache-1a.arrow": arrow, "state.json": "{}" }),
  ],
  [
    "NaN in a field",
    () =>
      fileOf(
        "a.jsonl",
        each((text) => `{"text": "${text}", "score": NaN}`),
      ),
  ],
  ["a chosen column", () => `${fileOf("a.tsv", `en\tga\n${each((text) => `No.\t${text}`)}`)}#ga`],
  [
    "a column by number",
    () =>
      `${fileOf(
        "a.txt",
        each((text, row) => `${row}\t${text}`),
      )}#2`,
  ],
  [
    "WikiExtractor's output",
    () =>
      fileOf(
        "wiki_00",
        each((text) => `<doc id="1" title="A"> \n${text}\n</doc>`),
      ),
  ],
  [
    "a Leipzig collection",
    () =>
      folderOf({
        "gle-sentences.txt": each((text, row) => `${row}\t${text}`),
        "gle-words.txt": "1\tan\t9",
        MD5SUMS: "0 a",
      }),
  ],
  ["lone carriage returns throughout", () => fileOf("a.txt", lines.join("\r"))],
])("%s gives the text alone", async (_, source) => expect(await documentsOf(source())).toEqual(lines));

test("a file that is cut short is refused", async () => {
  await expectRefusal(documentsOf(fileOf("a.arrow", arrow.subarray(0, -40))), /cannot be read as Arrow/);
  await expectRefusal(
    documentsOf(fileOf("a.zst", readFileSync(fixture("sentences.txt.zst")).subarray(0, -5))),
    /damaged or unfinished/,
  );
});

test.each(["data-00000-of-00001.arrow", "parquet/floats.parquet"])("%s says which fields are floats", async (name) =>
  expect([...(await readTable(fixture(name))).floats]).toEqual(["size"]),
);

test("a stray carriage return ends no line", async () => {
  const sides = [fileOf("en.txt", "One\rtwo.\nThree.\nFour.\n"), fileOf("ga.txt", "Aon dó.\nTrí.\nCea\rthair.\n")];
  expect((await readParallel(sides)).sentences).toEqual([
    ["One\rtwo.", "Three.", "Four."],
    ["Aon dó.", "Trí.", "Cea\rthair."],
  ]);
});

test("columns of language codes name the sides", async () => {
  const { names, sentences } = await readParallel([
    fileOf(
      "test.txt",
      each((text, row) => `eng\tgle\tLine ${row}.\t${text}`),
    ),
  ]);
  expect([names, sentences[1]]).toEqual([["eng", "gle"], lines]);
});

test("markup is named", async () => {
  await expectRefusal(readParallel([fileOf("a.tmx", '<?xml version="1.0"?>\n<tmx version="1.4">')]), /is TMX/);
  await expectRefusal(documentsOf(fileOf("a.sgm", '<refset setid="x">\n<seg id="1">A.</seg>')), /SGML/);
  await expectRefusal(checkCorpus(fileOf("a.txt", `A.\n${each((text) => `<p>${text}</p>`)}`)), /has markup.*line 2/);
});

test("a very long line gives the same tokens in pieces, and only as many as are wanted", async () => {
  const reporter = recordNotices();
  const tokenizer = await loadTokenizer(BASE, { reporter });
  const sentence = ` ${lines.join(" ")}`;
  const [one, all] = await tokenizer.encode([sentence, sentence.repeat(14_000)], "plain");
  expect(all.join() === Array(14_000).fill(one).join()).toBe(true);
  expect((await tokenizer.encode([sentence.repeat(14_000)], "plain", 256))[0].length).toBeLessThan(all.length / 2);
  await tokenizer.encode([sentence.normalize("NFD")], "plain");
  expect(reporter.notices).toEqual([expect.stringContaining("NFD")]);
});
