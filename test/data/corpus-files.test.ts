// Which text a corpus's files give: through zstd, from chat rows, by split, and without what is not language.
import { readFileSync } from "node:fs";
import { relative } from "node:path";
import { gzipSync } from "node:zlib";
import { describe, expect, test } from "vitest";
import { localFiles, rowsInFile } from "../../src/data/corpus.js";
import { DOCUMENT_BREAK, streamBytes } from "../../src/data/text-file.js";
import { zstdCodec } from "../../src/data/zstd.js";
import { range } from "../../src/support/lists.js";
import { expectRefusal, fileOf, fixture, folderOf, jsonLines } from "./samples.js";

const three = ["Tá an bád mall.", "Tá sé fuar.", "Cá bhfuil an cat?"];
const prose = (count) => range(count).map((index) => `Seo abairt ${index}.`);
const textFile = (lines, name = "a.txt") => fileOf(name, `${lines.join("\n")}\n`);

async function read(path, column = undefined) {
  const batches = [];
  for await (const batch of rowsInFile(path, {}, column)) batches.push(batch);
  return batches.flat();
}

describe("zstd", () => {
  const packed = readFileSync(fixture("pzstd.txt.zst"));

  test("frames follow one another, and those to skip are skipped", async () => {
    expect(await read(fileOf("a.zst", Buffer.concat([packed, packed])))).toEqual([...three, ...three]);
    expect(Buffer.from((await zstdCodec())(packed)).toString()).toBe(`${three.join("\n")}\n`);
  });

  test("text that recurs 100 MiB later comes out whole, in small pieces", async () => {
    const blocks = range(20).map((row) => range(40).map((index) => (40 * row + index) ** 2));
    const squares = blocks
      .toReversed()
      .map((block) => `${block.join(" ")}\n`)
      .join("");
    let [bytes, largest, last] = [0, 0, []];
    for await (const piece of streamBytes(fixture("far-repeat.txt.zst"))) {
      [bytes, largest, last] = [bytes + piece.length, Math.max(largest, piece.length), [...last.slice(-1), piece]];
    }
    expect([bytes, largest]).toEqual([100 * 2 ** 20 + 2 * squares.length, 128 * 1024]);
    expect(Buffer.concat(last).subarray(-squares.length).toString()).toBe(squares);
  });

  test("a changed letter, a cut at any byte of a frame, and too wide a window are refused", async () => {
    await expectRefusal(read(fileOf("a.zst", packed.with(packed.indexOf("mall"), 98))), /damaged.*error 22/);
    const unpack = await zstdCodec();
    for (let end = 13; end < packed.length; end++) expect(() => unpack(packed.subarray(0, end))).toThrow(/too soon/);
    await expectRefusal(read(fixture("wide-window.txt.zst")), /over 128 MiB.*--long=31/);
  });
});

describe("chat rows", () => {
  const turn = (content) => ({ role: "assistant", content });

  test("one turn gives its text", async () => {
    const rows = [
      { messages: [turn(three[0])] },
      { conversations: [{ from: "gpt", value: three[1] }] },
      { messages: [turn([{ type: "text", text: three[2] }])] },
    ];
    expect(await read(fileOf("a.jsonl", jsonLines(rows)))).toEqual(three);
  });

  test("several turns are refused, unless the row also has its text", async () => {
    const messages = three.map(turn);
    await expectRefusal(read(fileOf("a.jsonl", jsonLines([{ messages }]))), /is a chat of 3 turns/);
    expect(await read(fileOf("a.jsonl", jsonLines([{ messages, text: "Slán." }])))).toEqual(["Slán."]);
  });
});

describe("a folder's splits", () => {
  async function chosen(names, purpose) {
    const folder = folderOf(Object.fromEntries(names.split(" ").map((name) => [name, three[0]])));
    const files = await localFiles(folder, undefined, purpose);
    return files.map((path) => relative(folder, path).replaceAll("\\", "/")).join(" ");
  }

  test.each([
    ["train-00000-of-00001.txt", "validation-00000-of-00001.txt", "test-00000-of-00001.txt"],
    ["train/a.txt train/driving-test.txt", "test/a.txt", "notes.txt"],
    ["ga_train1.txt ga_train2.txt", "ga.dev.txt", "ga_test.txt"],
    ["training_data/train.txt", "training_data/val.txt", "training_data/test.txt"],
  ])("%s is trained on, and %s scored", async (train, heldOut, rest) => {
    const names = [train, heldOut, rest].join(" ");
    expect([await chosen(names, undefined), await chosen(names, "scoring")]).toEqual([train, heldOut]);
  });

  test.each(["a.txt latest.txt night-train.txt", "train/a.txt train/b.txt"])("%s are all read", async (names) =>
    expect([await chosen(names, "training"), await chosen(names, "scoring")]).toEqual([names, names]),
  );

  test.each(["test.txt", "ga.txt valid.txt"])("%s has no clear train split", (names) =>
    expectRefusal(chosen(names, "training"), /no clear train split/),
  );
});

describe("tabs", () => {
  const numbered = (lines) => lines.map((text, row) => `${row + 1}\t${text}`);
  const counts = range(9).map((row) => `${row}\t${7 * row}\t0.${row}`);
  const words = numbered(["an\t9", "agus\t7", "ar\t5"]);

  test.each([
    ["numbers", numbered(three), three],
    ["a title and a header", ["Abairtí", "id\tabairt", ...numbered(prose(9))], prose(9)],
    ["CSV's quotes", numbered(['"Slán."', '"Abair ""slán""."']), ['"Slán."', 'Abair "slán".']],
    ["ids and dates", three.map((text, row) => `s${row}\t${text}\t2020-01-01`), three],
    ["numbers before text without spaces", numbered(["今天很冷。", "猫在哪里？"]), ["今天很冷。", "猫在哪里？"]],
    ["numbers, in a sentence with a tab", numbered([...three, "A b\tc d."]), [...three, "A b\tc d."]],
  ])("%s are left out, whatever the file's name", async (_, lines, text) =>
    expect(await read(textFile(lines))).toEqual(text),
  );

  test.each([
    [counts, /table of numbers/],
    [three.map((text, row) => `${row};${text}`), /is a table.*a.txt#2/],
    [words, /table of numbers or single words/],
    [three.map((text) => `It is so.\t${text}`), /is a table.*a.txt#2/],
    [[...prose(300), ...numbered(prose(1100))], /turns into a table/],
  ])("table %# is refused", (lines, message) => expectRefusal(read(textFile(lines)), message));

  test("a folder's side tables are known by content", async () => {
    const folder = folderOf({ "a.txt": counts.join("\n"), "b.txt": numbered(three).join("\n"), c: words.join("\n") });
    expect((await localFiles(folder)).map((path) => relative(folder, path))).toEqual(["b.txt"]);
  });

  test.each([
    [three.map((text) => `\t${text}`)],
    [range(4).map((count) => prose(count + 2).join("\t"))],
    [[...prose(20), ...counts]],
  ])("tabs in running text %# stay", async (lines) => expect(await read(textFile(lines))).toEqual(lines));

  test("quotes in TSV are speech, unless a writer's rule explains them", async () => {
    expect(await read(textFile(["text", '"Slán."', "A, b."], "a.tsv"))).toEqual(['"Slán."', "A, b."]);
    expect(await read(textFile(["text", "Slán.", '"A, b."'], "a.tsv"))).toEqual(["Slán.", "A, b."]);
  });
});

describe("markup", () => {
  const tagged = (count) => prose(count).map((text) => `<p>${text}</p>`);

  test("a break ends each of WikiExtractor's documents, and their blank lines stay", async () => {
    const doc = (id) => [`<doc id="${id}" title="A">`, "Teideal", "", three[id], "", "</doc>", ""];
    const lines = (id) => ["Teideal", "", three[id], "", DOCUMENT_BREAK];
    expect((await read(textFile([0, 1].flatMap(doc)))).slice(0, 11)).toEqual([...lines(0), "", ...lines(1)]);
  });

  test.each([
    ["at the end of a long file", [...prose(30_000), ...tagged(80)]],
    ["spread thinly", prose(1000).flatMap((text, row) => (row % 20 ? [text] : [`<SPEAKER ID=${row}>`, text]))],
    ["indented", [...prose(400), ...tagged(200).map((line) => `  ${line}`)]],
  ])("is refused %s", async (_, lines) => {
    await expectRefusal(read(textFile(lines)), /has markup.*line \d+/);
    await expectRefusal(read(fileOf("a.gz", gzipSync(lines.join("\n")))), /has markup/);
    const rows = fileOf("a.jsonl", jsonLines(lines.map((text) => ({ text }))));
    await expectRefusal(read(rows), /has markup.*row \d+/);
    expect(await read(rows, "text")).toHaveLength(lines.length);
  });

  test.each([
    ["mentions", prose(50).map((text) => `<b> is bold, as in <b>${text}</b>, and ends in </b>.`)],
    ["code", range(30).flatMap(() => ["#include <stdio.h>", "return (", "  <Row>a</Row>", ");"])],
    ["a fenced example", [...three, "```html", ...tagged(30), "```"]],
    ["a short example", [...prose(30), ...tagged(4)]],
    ["a tokenizer's own tokens", prose(50).map((text) => `<s>${text}</s>`)],
  ])("is not seen in %s", async (_, lines) => expect(await read(textFile(lines))).toEqual(lines));
});
