import { execFileSync } from "node:child_process";
import { existsSync, readdirSync, readFileSync, readlinkSync, realpathSync } from "node:fs";
import { gzipSync } from "node:zlib";
import { describe, expect, test } from "vitest";
import { checkCorpus, corpusDigest, streamCorpus } from "../../src/data/corpus.js";
import { paperInputs } from "../../src/data/languages.js";
import { readParallel } from "../../src/data/parallel.js";
import { range } from "../../src/support/lists.js";
import { recordNotices } from "../../src/support/reporter.js";
import { loadTask } from "../../src/tasks/load.js";
import { startHub } from "../huggingface/server.js";
import { expectRefusal, fileOf, fixture, folderOf, jsonLines } from "./samples.js";

const documents = ["Tá sé fuar, inniu.", "山\u2028水"];
const text = `${documents[0]}\r\n\r\n \n${documents[1]}`;
const rows = jsonLines([{ text: documents[0] }, { text: null }, { text: documents[1] }]);
const bytesOf = (path) => readFileSync(fixture(path));
const articles = ["Abhainn.\n\nTá sí fada.", "Sliabh.", "Loch."];

async function readAll(source, options = undefined) {
  const batches = [];
  for await (const batch of streamCorpus(source, options)) batches.push(batch);
  return batches.flat();
}

test.each([
  ["a.txt", text],
  ["a.txt.gz", gzipSync(text)],
  ["utf16.txt", Buffer.from(text, "utf16le")],
  ["a.jsonl", rows],
  ["a.jsonl.gz", gzipSync(rows)],
  ["misnamed.txt", gzipSync(rows)],
  [
    "a.json",
    JSON.stringify(
      documents.map((Content) => ({ Content })),
      null,
      1,
    ),
  ],
  ["a.csv", `id,Text\n1,"${documents[0]}"\n2,${documents[1]}\n`],
  ["one-column.csv", `text\n"${documents[0]}"\n${documents[1]}\n`],
])("%s gives the same documents", async (name, content) => {
  expect(await readAll(fileOf(name, content))).toEqual(documents);
});

test("Parquet, gzipped or not, and mOSCAR's nested paragraphs", async () => {
  expect(await readAll(fixture("parquet/wikipedia.parquet"))).toEqual(articles);
  expect(await readAll(fileOf("a.parquet.gz", gzipSync(bytesOf("parquet/wikipedia.parquet"))))).toEqual(articles);
  expect(await readAll(fixture("parquet/moscar.parquet"))).toEqual(["Kaixo.\nEgun on.", "Agur."]);
});

test("a folder is read in order, without its other files", async () => {
  const reporter = recordNotices();
  const folder = folderOf({
    "b/c.jsonl": rows,
    "a.txt": "First",
    "empty.txt": "",
    "README.txt": "No",
    ".hidden": "No",
    "x.png": "No",
  });
  expect(await readAll(folder, { reporter })).toEqual(["First", ...documents]);
  expect(reporter.notices).toEqual([expect.stringContaining("skipped README.txt and x.png")]);
});

test("the Declaration is a corpus", async () => {
  expect(await readAll("udhr:gle")).toContainEqual(expect.stringMatching(/^Saoláitear/));
  expect(await corpusDigest("udhr:gle")).not.toBe(await corpusDigest("udhr:eus"));
});

describe("a large corpus", () => {
  const start = Buffer.from(
    range(200_000)
      .map((index) => `Line ${index}\n`)
      .join(""),
  );
  const spoiled = Buffer.concat([start, Buffer.from("Tá\n", "latin1")]);

  test.each([
    ["a.txt", spoiled],
    ["a.txt.gz", gzipSync(spoiled)],
  ])("%s is read only as far as it is used", async (name, content) => {
    const path = fileOf(name, content);
    await checkCorpus(path);
    await expectRefusal(readAll(path), /line 200001, is not valid UTF-8/);
  });

  test.runIf(existsSync("/proc/self/fd")).each([start, gzipSync(start, { level: 0 })])(
    "stopping early closes file %#",
    async (content) => {
      const path = realpathSync(fileOf("a.txt", content));
      const links = () => readdirSync("/proc/self/fd").map((name) => `/proc/self/fd/${name}`);
      const isOpen = () => links().some((link) => existsSync(link) && readlinkSync(link) === path);
      for await (const batch of streamCorpus(path)) {
        expect([batch.length, isOpen()]).toEqual([4096, true]);
        break;
      }
      expect(isOpen()).toBe(false);
    },
  );
});

test.each([
  [() => `${folderOf({})}/absent.txt`, /is missing/],
  [() => fileOf("a.txt", " \n\n"), /holds no text/],
  [() => folderOf({ "a.png": "" }), /has no .txt/],
  [() => folderOf({ "a.txt": "Fine", "b.jsonl": jsonLines([{ id: 1, body: "x" }]) }), /b.jsonl.*no column "text"/],
  [() => fileOf("a.jsonl", jsonLines([{ id: "a", text: "b" }, { id: "c" }])), /line 2 has no column "text"/],
  [() => fileOf("a.jsonl", jsonLines([{ text: { a: 1 } }])), /must be text/],
  [() => fileOf("a.parquet", bytesOf("parquet/moscar.parquet").subarray(0, 200)), /not a whole Parquet file/],
  [() => fileOf("a.txt.gz", gzipSync("x".repeat(2 ** 24 + 1))), /line 1, has more than 16777216 characters/],
])("checkCorpus refuses bad source %#", (source, message) => expectRefusal(checkCorpus(source()), message));

test.skipIf(process.platform === "win32")("a pipe is refused", async () => {
  const path = `${folderOf({})}/pipe`;
  execFileSync("mkfifo", [path]);
  await expectRefusal(checkCorpus(path), /is a pipe/);
});

test("the digest follows content, not names", async () => {
  const digest = await corpusDigest(fileOf("a.txt", text));
  expect(await corpusDigest(folderOf({ "b.txt": text }))).toBe(digest);
  expect(await corpusDigest(fileOf("a.txt", `${text}.`))).not.toBe(digest);
});

describe("sources by name, from a Hub on loopback", () => {
  test("two codes are enough for the paper's study", async () => {
    const hub = await startHub();
    const flores = (texts) => jsonLines(texts.map((text, id) => ({ id, text })));
    hub.publish("datasets/openlanguagedata/flores_plus", {
      "dev/eng_Latn.jsonl": flores(["Hello.", "Bye."]),
      "dev/eus_Latn.jsonl": flores(["Kaixo.", "Agur."]),
    });
    hub.publish("datasets/Davlan/sib200", {
      "data/eus_Latn/train.tsv": bytesOf("sib200/train.tsv"),
      "data/eus_Latn/test.tsv": bytesOf("sib200/test.tsv"),
    });
    hub.publish("datasets/facebook/belebele", { "data/eus_Latn.jsonl": bytesOf("belebele.jsonl") });
    hub.publish("datasets/oscar-corpus/mOSCAR", { "data/eus_Latn/0.parquet": bytesOf("parquet/moscar.parquet") });

    const inputs = paperInputs("eng_Latn", "eus_Latn");
    expect(await readParallel(inputs.parallel)).toMatchObject({
      names: ["eng_Latn", "eus_Latn"],
      sentences: [
        ["Hello.", "Bye."],
        ["Kaixo.", "Agur."],
      ],
    });
    const local = [`sib200:${fixture("sib200")}`, `belebele:${fixture("belebele.jsonl")}`];
    for (const [index, spec] of local.entries())
      expect(await loadTask(inputs.tasks[index])).toEqual({ ...(await loadTask(spec)), cheaper: expect.any(Function) });
    expect(await readAll(inputs.text.eus_Latn)).toEqual(["Kaixo.\nEgun on.", "Agur."]);
  });

  test("a digest and a check download only the first shard", async () => {
    const hub = await startHub();
    hub.publish("datasets/wikimedia/wikipedia", {
      "20231101.ga/train-00000-of-00002.parquet": bytesOf("parquet/wikipedia.parquet"),
      "20231101.ga/train-00001-of-00002.parquet": bytesOf("parquet/gle_Latn.parquet"),
    });
    await corpusDigest("wikipedia:ga");
    await checkCorpus("wikipedia:ga");
    expect(hub.requests.filter(({ url }) => url.includes("00001-of"))).toEqual([]);
    expect(await readAll("wikipedia:ga")).toEqual([...articles, "Tá an bád mall.", "Tá sé fuar.", "Cá bhfuil an cat?"]);
  });

  test("Belebele has no Irish, and codes must be FLORES codes", () => {
    expect(paperInputs("eng_Latn", "gle_Latn").tasks).toEqual(["sib200:gle_Latn"]);
    expect(() => paperInputs("en", "ga")).toThrow(/"en" is not a FLORES code/);
    expect(() => paperInputs("eng_Latn", "eng_Latn")).toThrow(/Both languages/);
  });
});

test("a JSON array may be one line, longer than any line of text", async () => {
  const file = fileOf("pages.json", JSON.stringify(range(20).map(() => ({ text: "a".repeat(2 ** 20) }))));
  let count = 0;
  for await (const batch of streamCorpus(file)) count += batch.length;
  expect(count).toBe(20);
});
