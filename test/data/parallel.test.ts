import { join } from "node:path";
import { expect, test } from "vitest";
import { readParallel } from "../../src/data/parallel.js";
import { range } from "../../src/support/lists.js";
import { recordNotices } from "../../src/support/reporter.js";
import { expectRefusal, fileOf, fixture, folderOf, jsonLines } from "./samples.js";

const english = ["It is cold.", "Where is the cat?", "The boat is slow."];
const irish = ["Tá sé fuar.", "Cá bhfuil an cat?", "Tá an bád mall."];
const lines = (texts) => `${texts.join("\n")}\n`;
const withIds = (texts) => texts.map((text, id) => ({ id, text }));
const tsv = (texts) => lines(["index_id\tcategory\ttext", ...texts.map((text, id) => `${id}\ttravel\t${text}`)]);
const both = (separator) => english.map((text, index) => text + separator + irish[index]);

async function read(files, options = {}) {
  const [folder, reporter] = [folderOf(files), recordNotices()];
  const sources = Object.keys(files).map((name) => join(folder, name));
  return { ...(await readParallel(sources, { ...options, reporter })), notices: reporter.notices };
}

test.each([
  [["eng_Latn", "gle_Latn"], { "eng_Latn.dev": lines(english), "gle_Latn.dev": `\uFEFF${irish.join("\r\n")}\r\n\r\n` }],
  [["eng", "gle"], { "news-src.eng.txt": lines(english), "news-ref.gle.txt": irish.join("\r") }],
  [["en", "ga"], { "Tatoeba.en-ga.en": lines(english), "Tatoeba.en-ga.ga": Buffer.from(lines(irish), "utf16le") }],
  [["eng_Latn", "gle_Latn"], { "eng_Latn/test.tsv": tsv(english), "gle_Latn/test.tsv": tsv(irish) }],
  [["en", "ga"], { "en.tsv": tsv(english), "ga.jsonl": jsonLines(withIds(irish).reverse()) }],
  [["en", "ga"], { "en.txt": lines(english), "ga.csv": lines(["Text", ...irish]) }],
  [["en", "ga"], { "en.txt": lines(english), "ga.csv": lines(["Text", ...irish].map((cell) => `${cell};`)) }],
  [["English", "Irish"], { "pairs.csv": lines(["Phrases", "English;Irish", ...both(";")]) }],
  [["en", "ga"], { "pairs.csv": lines([",en,ga", ...both(",").map((line, index) => `${index},${line}`)]) }],
  [["first", "second"], { "gle.txt": lines(both("\t").map((line) => `${line}\tCC-BY 2.0`)) }],
  [["en", "ga"], { "en-ga.tsv": lines(both("\t")) }],
  [["first", "second"], { "export.tsv": lines(both("\t70\t").map((line, index) => `${index}\t${line}`)) }],
  [["en", "ga"], { "a.jsonl": jsonLines(english.map((en, id) => ({ id, translation: { en, ga: irish[id] } }))) }],
  [["a-1", "a-2"], { "a.txt": lines(english), "a.tsv": tsv(irish) }],
])("form %# gives the same pairs, named %j", async (names, files) => {
  const clean = await read({ a: lines(english), b: lines(irish) });
  expect(await read(files)).toMatchObject({ names, sentences: [english, irish], digest: clean.digest });
});

test("FLORES+ Parquet joins on ids", async () => {
  const sources = [fileOf("eng_Latn.jsonl", jsonLines(withIds(english))), fixture("parquet/gle_Latn.parquet")];
  expect(await readParallel(sources)).toMatchObject({ names: ["eng_Latn", "gle_Latn"], sentences: [english, irish] });
});

test("sentences stay as written: U+2028, U+0085, spaces and markup", async () => {
  const odd = ["a\u2028b\u0085c ", "<script>x</script>", "=cmd()", "a\tb"];
  const other = [...irish, "Slán."];
  expect((await read({ a: lines(odd), b: lines(other) })).sentences).toEqual([odd, other]);
});

test("a blank side drops the pair, and an unmatched id its row, each with a notice", async () => {
  const kept = [english, irish].map((texts) => texts.toSpliced(1, 1));
  expect(await read({ a: lines(english), b: lines(irish.with(1, " ")) })).toMatchObject({
    sentences: kept,
    notices: [expect.stringMatching(/left out 1 of 3 pairs.*pair 2/)],
  });
  expect(await read({ "a.tsv": tsv(english), "b.jsonl": jsonLines(withIds(irish).toSpliced(1, 1)) })).toMatchObject({
    sentences: kept,
    notices: [expect.stringContaining("3 and 2 rows, and 2 ids in common")],
  });
});

test.each([
  ["padding", (text) => ` ${text} `, [0, 1, 2], /white space/],
  ["a bad conversion", (text) => text.replace("é", "\uFFFD"), [1, 2], /left out 1 of 3.*bad conversion/],
  ["no translation", (text, row) => (row === 1 ? english[1] : text), [0, 2], /left out 1 of 3.*same on both/],
  ["a repeat", (text, row) => (row === 2 ? irish[0].normalize("NFD") : text), [0, 1], /left out 1 of 3.*repeat/],
])("%s does not reach the pairs", async (_, spoil, kept, notice) => {
  expect(await read({ a: lines(english), b: lines(irish.map(spoil)) })).toMatchObject({
    sentences: [english, irish].map((texts) => kept.map((row) => texts[row])),
    notices: [expect.stringMatching(notice)],
  });
});

test("each sentence has one right answer among the pairs, unless repeats are asked for", async () => {
  // `y` translates both A and B, so beside the pair of A it would be a right answer that counts as wrong.
  const files = { a: lines([..."ABACD"]), b: lines([..."xyyzz"]) };
  expect((await read(files)).sentences).toEqual([[..."AC"], [..."xz"]]);
  expect((await read(files, { limit: 2 })).sentences).toEqual([[..."AC"], [..."xz"]]);
  expect((await read(files, { keepsRepeats: true })).sentences).toEqual([[..."ABACD"], [..."xyyzz"]]);
});

test.each([
  [{ a: lines(english), b: lines(irish.slice(1)) }, /has 3 lines of text but .* has 2/],
  [{ a: lines(english), b: english.join("\r\n") }, /both sides are the same/],
  [{ a: lines(english), b: lines(irish.map((text) => `7\t${text}`)) }, /is a table.*b#2/],
  [{ a: lines(english), b: lines(irish.map((text) => `<p>${text}</p>`)) }, /has markup.*sentence 1/],
  [{ a: "", b: "\n" }, /no pair has text/],
  [{ a: lines(english), b: Buffer.from(lines(irish), "latin1") }, /line 1, is not valid UTF-8/],
  [{ "a.tsv": tsv(english), "b.tsv": tsv(irish).replace("\n2", "\n0") }, /id "0" in rows 1 and 3/],
  [{ "a.tsv": tsv(english), "b.tsv": tsv(irish).replace(/^\d/gm, "9$&") }, /0 ids in common/],
  [{ "a.tsv": tsv(english), "b.jsonl": jsonLines(irish.map((text, index) => ({ id: index + 1, text }))) }, /from 0/],
  [{ "a.csv": "id,split,text\n0,dev,a\n", "b.csv": "id,split,text\n0,devtest,b\n" }, /splits dev and devtest/],
  [{ "a.csv": "en,ga,eu\na,b,c\n" }, /3 columns of text/],
  [{ "a.tsv": tsv(range(20).map((index) => `Line ${index}.`)) }, /holds labels/],
  [{ a: "x".repeat(100_001), b: "y" }, /the limit/],
  [{ a: "a", b: "b", c: "c" }, /3 were given/],
])("bad input %# is refused", (files, message) => expectRefusal(read(files), message));

test("the same file twice, a missing file and a folder", async () => {
  const path = fileOf("a.txt", lines(english));
  await expectRefusal(readParallel([path, path]), /both sides are the same/);
  await expectRefusal(readParallel([path, `${path}x`]), /a.txtx is missing/);
  await expectRefusal(readParallel([path, folderOf({})]), /is a folder/);
});

test("a limit is a seeded sample of whole pairs in file order", async () => {
  const files = { a: lines(range(100).map((index) => `a${index}`)), b: lines(range(100).map((index) => `b${index}`)) };
  const { sentences, digest } = await read(files, { limit: 10 });
  const numbers = sentences[0].map((text) => Number(text.slice(1)));
  expect(new Set(numbers).size).toBe(10);
  expect(numbers).toEqual(numbers.toSorted((a, b) => a - b));
  expect(sentences[1]).toEqual(numbers.map((number) => `b${number}`));
  expect((await read(files, { limit: 10 })).digest).toBe(digest);
  expect((await read(files, { limit: 10, seed: 1 })).digest).not.toBe(digest);
});

test("the Declaration aligns by article and paragraph", async () => {
  const reporter = recordNotices();
  const { names, sentences } = await readParallel(["udhr:eng", "udhr:gle"], { reporter });
  const translationOf = (start) => sentences[1][sentences[0].findIndex((text) => text.startsWith(start))];
  expect(names).toEqual(["eng", "gle"]);
  expect(translationOf("All human beings are born free")).toMatch(/^Saoláitear na daoine uile saor/);
  expect(translationOf("Everyone has the right to life")).toMatch(/an ceart chun marthana/);
  // The two preambles have different numbers of paragraphs.
  expect(translationOf("Whereas")).toBeUndefined();
  expect(reporter.notices).toEqual([expect.stringContaining("paragraphs align")]);
  expect((await readParallel(["udhr:eus_Latn", "udhr:zho_Hans"])).sentences[1].join()).toContain("人人生而自由");
  await expectRefusal(readParallel(["udhr:eng", "udhr:irish"]), /Try udhr:gle/);
  await expectRefusal(readParallel(["udhr:eng"]), /one language/);
});

test("a blank cell in a table of one column keeps its place", async () => {
  const column = (texts) => lines(["content", ...texts]);
  const { sentences } = await read({
    "en.csv": column(["", ...english, "One; two."]),
    "ga.csv": column(["Dia duit.", irish[0], "", irish[2], "Aon; dó."]),
  });
  expect(sentences).toEqual([
    [english[0], english[2], "One; two."],
    [irish[0], irish[2], "Aon; dó."],
  ]);
});
