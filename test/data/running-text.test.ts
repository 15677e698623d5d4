import { join } from "node:path";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { shardsToRead, streamCorpus, streamWithBlanks } from "../../src/data/corpus.js";
import { sampleCorpus, textsInOrder } from "../../src/data/corpus-sample.js";
import { blocksOf, byteCount, leadOf, lineDigest, PassageCutter, runningLines } from "../../src/data/running-text.js";
import { range } from "../../src/support/lists.js";
import { fileOf, fixture, folderOf, jsonLines } from "./samples.js";

const sentence = (index) => `Sentence ${index} tells of a river and the boats on it.`;
const sentences = (count, first = 0) => range(count).map((index) => sentence(first + index));

async function documentsOf(rows, options = {}) {
  const batches = typeof rows === "string" ? streamWithBlanks(rows) : [rows];
  const blocks = [];
  for await (const batch of blocksOf(runningLines(batches, options), Infinity)) blocks.push(...batch);
  return blocks.map(({ text }) => text);
}

describe("documents end", () => {
  const articles = range(10).map((article) => sentences(12, 100 * article));
  const texts = articles.map((lines) => lines.join("\n"));

  test.each([
    ["one to a line", sentences(50)],
    ["with blank lines between", sentences(50).flatMap((line) => [line, ""])],
    ["with a stray blank line", sentences(50).toSpliced(30, 0, "")],
    ["with their line ends", sentences(50).map((line) => `${line} \r\n`)],
    ["with start and end tokens", sentences(50).map((line) => `<s>${line}</s>`)],
    ["as one row", [sentences(50).join("\n")]],
  ])("nowhere among sentences %s", async (_, rows) => {
    expect(await documentsOf(rows)).toEqual([sentences(50).join("\n")]);
  });

  test("nowhere among a book's wrapped paragraphs", async () => {
    const paragraph = sentences(12)
      .join(" ")
      .match(/.{1,70}/g);
    const lines = range(20).flatMap(() => [...paragraph.map((line) => line.trimEnd()), ""]);
    expect(await documentsOf(lines)).toEqual([lines.join("\n").trimEnd()]);
  });

  test.each([
    ["as rows", texts],
    ["between blank lines", articles.flatMap((lines) => [...lines, ""])],
    ["between end tokens", articles.flatMap((lines) => [...lines, "<|endoftext|>"])],
  ])("after each article %s", async (_, rows) => expect(await documentsOf(rows)).toEqual(texts));

  const filesOf = (documents) => folderOf(Object.fromEntries(documents.map((text, at) => [`${100 + at}.txt`, text])));
  test.each([
    ["short paragraphs", 20, 8, 4, "\n\n"],
    ["paragraphs as long as documents", 10, 3, 30, "\n\n"],
    ["45 KB", 14, 220, 4, "\n"],
  ])("where they are marked, with their blank lines, in documents of %s", async (_, count, parts, size, between) => {
    const paragraphs = (first) => range(parts).map((part) => sentences(size, first + part * size).join(" "));
    const documents = range(count).map((at) => paragraphs(1000 * at).join(between));
    const wrapped = (before, after) => fileOf("a.txt", documents.map((text) => before + text + after).join(""));
    for (const source of [
      fileOf("a.jsonl", jsonLines(documents.map((text) => ({ text })))),
      filesOf(documents.map((text) => `${text.replaceAll("\n", " \r\n")}\r\n`)),
      wrapped("", "\n<|endoftext|>\n"),
      wrapped("", "</s>\n\n"),
      wrapped('<doc id="1">\n', "\n\n</doc>\n"),
    ]) {
      expect(await documentsOf(source)).toEqual(documents);
    }
  });

  test("at the end token of a short document", async () => {
    const documents = range(20).map((at) => sentences(4, 10 * at).join(" "));
    expect(await documentsOf(documents.map((text) => `${text}<|endoftext|>`))).toEqual(documents);
  });

  test("nowhere among a few shards of sentences, or among files of one each", async () => {
    const shards = range(5).map((at) => `${sentences(40, 40 * at).join("\n")}\n`);
    expect(await documentsOf(filesOf(shards))).toEqual([sentences(200).join("\n")]);
    expect(await documentsOf(filesOf(sentences(20)))).toEqual([sentences(20).join("\n")]);
  });

  test("after a short row among long ones, but not after a long line among short ones", async () => {
    expect(await documentsOf(["A stub.", ...texts])).toEqual(["A stub.", ...texts]);
    expect(await documentsOf([sentences(40).join(" "), ...sentences(200)])).toHaveLength(1);
  });

  test("where they did, when their last line is left out", async () => {
    const keeps = (digest) => digest !== lineDigest(articles[0][11]);
    const found = await documentsOf(
      articles.flatMap((lines) => [...lines, ""]),
      { keeps },
    );
    expect(found).toEqual([articles[0].slice(0, 11).join("\n"), ...texts.slice(1)]);
  });

  test("after each row, with separate lines", async () => {
    expect(await documentsOf([" a ", "", "b</s>"], { separateLines: true })).toEqual([" a ", "b"]);
  });
});

test("a row's lines give the row again, however long they are", async () => {
  const part = fc.constantFrom(
    "a b. ",
    "山水。",
    "\n",
    "\n\n",
    " \r\n",
    "  ",
    "😀".repeat(700),
    sentences(50).join(" "),
  );
  const property = fc.asyncProperty(fc.array(part, { maxLength: 12 }), async (parts) => {
    const row = `${parts.join("")}x`;
    expect(await documentsOf([row, `${row} `], { separateLines: true })).toEqual([row, `${row} `]);
    expect(await documentsOf([`x${row}`])).toEqual([`x${row}`.replace(/[ \r]+\n/g, "\n")]);
  });
  await fc.assert(property, { seed: 1, numRuns: 100 });
});

test("passages keep all the text, fit their size, and name each row that they touch", () => {
  const word = fc.constantFrom("a", "Tá.", "山水。", "😀", "e\u0301", " ", "long".repeat(20));
  const row = fc.tuple(fc.array(word, { maxLength: 30 }), fc.boolean());
  const bare = (texts) => texts.join("").replace(/\s/g, "");
  const property = fc.property(fc.array(row, { maxLength: 12 }), fc.integer({ min: 8, max: 200 }), (given, bytes) => {
    const rows = given.map(([words, isEnd], index) => ({
      text: `x${words.join("")}x`,
      gap: "\n",
      endsDocument: isEnd || index === given.length - 1,
    }));
    const passages = [];
    const cutter = new PassageCutter(bytes, (text, from) =>
      passages.push({ text, from: from.map(({ line }) => line) }),
    );
    for (const own of rows) cutter.add(own);
    expect(bare(passages.map(({ text }) => text))).toBe(bare(rows.map(({ text }) => text)));
    for (const { text, from } of passages) {
      expect([byteCount([text]) <= bytes, text.isWellFormed(), text.startsWith(leadOf(text))]).toEqual([
        true,
        true,
        true,
      ]);
      expect(from.map((own) => own.text).join("\n")).toContain(text);
      expect(from.slice(0, -1).some((own) => own.endsDocument)).toBe(false);
    }
  });
  fc.assert(property, { seed: 1, numRuns: 200 });
});

test("a passage's lead ends where tokens do", () => {
  expect(leadOf(sentences(4).join("\n"))).toBe("Sentence 0 tells of a river and the");
  expect(leadOf("山水".repeat(7) + "，天地".repeat(20))).toBe("山水".repeat(7));
});

describe("a sample", () => {
  const lines = sentences(20_000);
  const options = { bytes: 16_384, passageBytes: 256 };

  test("comes from all through a corpus, and a larger one holds it", async () => {
    const { passages, ...totals } = await sampleCorpus(lines, options);
    const tenths = passages.map((passage) => Math.floor(passage.lines[0].index / 2000));
    expect(new Set(tenths).size).toBe(10);
    expect(totals).toEqual({ isWhole: false, bytes: byteCount(lines), lines: 20_000, rows: 20_000, documents: 1 });
    const larger = await sampleCorpus(lines, { ...options, bytes: 50_000 });
    expect(larger.passages.slice(0, passages.length)).toEqual(passages);
    expect((await sampleCorpus(lines, { ...options, seed: 1 })).passages).not.toEqual(passages);
  });

  test("is the same from shards and from a book in one row", async () => {
    const shards = range(4).map((at) => [`${at}.txt`, lines.slice(5000 * at, 5000 * (at + 1)).join("\n")]);
    const textsOf = async (text) => textsInOrder((await sampleCorpus(text, options)).passages);
    expect(await textsOf(folderOf(Object.fromEntries(shards)))).toEqual(await textsOf(lines));
    expect(await textsOf([lines.join("\n")])).toEqual(await textsOf(lines));
  });

  test("of a large file is the same from the cache", async () => {
    const many = range(9).map((at) => sentences(20_000, 1e6 * at).join(" "));
    const file = fileOf("large.txt", many.join("\n"));
    const large = { bytes: 20_000, passageBytes: 4096 };
    const direct = await sampleCorpus(many, large);
    expect([await sampleCorpus(file, large), await sampleCorpus(file, large)]).toEqual([direct, direct]);
  });

  test("of a corpus too large to read takes shards from its first to its last", async () => {
    const folder = folderOf(Object.fromEntries(range(61).map((at) => [`${100 + at}.txt`, sentence(at)])));
    const paths = await Promise.all((await shardsToRead(folder, { readBytes: 100 })).map((shard) => shard.fetch()));
    expect(paths).toEqual(range(16).map((at) => join(folder, `${100 + 4 * at}.txt`)));
  });

  test("and some of a Parquet file's row groups", async () => {
    const rowsOf = async (readBytes) => {
      const rows = [];
      for await (const batch of streamCorpus(fixture("parquet/wikipedia.parquet"), { readBytes })) rows.push(...batch);
      return rows;
    };
    const [all, some] = [await rowsOf(Infinity), await rowsOf(1)];
    expect([all.length > some.length, some.length > 0, all]).toEqual([true, true, expect.arrayContaining(some)]);
  });
});
