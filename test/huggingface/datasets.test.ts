import { readdirSync, readFileSync } from "node:fs";
import { expect, test, vi } from "vitest";
import { paperInputs } from "../../src/data/languages.js";
import {
  fetchBelebele,
  fetchFloresPlus,
  fetchSib200,
  moscarShards,
  wikipediaShards,
} from "../../src/huggingface/datasets.js";
import { HubUnreachableError } from "../../src/huggingface/http.js";
import { hasUnusualScript, wikipediaCode } from "../../src/huggingface/language-codes.js";
import { recordNotices } from "../../src/support/reporter.js";
import { loadTask } from "../../src/tasks/load.js";
import { fileOf } from "../data/samples.js";
import { scratchFolder } from "../scratch.js";
import { startHub } from "./server.js";

/** Each file holds its own path. */
async function hubWith(name, paths, options) {
  const hub = await startHub();
  hub.publish(`datasets/${name}`, Object.fromEntries(paths.map((path) => [path, path])), options);
  return hub;
}

const read = (path) => readFileSync(path, "utf8");

async function readAll(shards) {
  const contents = [];
  for (const shard of await shards) contents.push(read(await shard.fetch()));
  return contents;
}

const floresFiles = ["apc_Arab_nort3139", "cat_Latn", "cat_Latn_vale1252", "cmn_Hans", "eus_Latn", "gle_Latn"]
  .map((code) => `dev/${code}.jsonl`)
  .concat("devtest/gle_Latn.parquet");

test.each([
  ["gle_Latn", "dev", "dev/gle_Latn.jsonl"],
  ["gle_latn", "devtest", "devtest/gle_Latn.parquet"],
  ["cat_Latn", "dev", "dev/cat_Latn.jsonl"],
  ["zho_Hans", "dev", "dev/cmn_Hans.jsonl"],
  ["apc_Arab", "dev", "dev/apc_Arab_nort3139.jsonl"],
])("FLORES+ has %s (%s) in %s", async (language, split, path) => {
  await hubWith("openlanguagedata/flores_plus", floresFiles);
  expect(read(await fetchFloresPlus(language, split))).toBe(path);
});

test("a wrong language or split gets the nearest names", async () => {
  await hubWith("openlanguagedata/flores_plus", floresFiles);
  await expect(fetchFloresPlus("gle", "dev")).rejects.toThrow(/lacks gle \(dev\).* there: gle_Latn\./);
  await expect(fetchFloresPlus("gle_Latn", "test")).rejects.toThrow(/lacks the split test.* dev, devtest\./);
});

test("a gated data set names its page", async () => {
  const hub = await hubWith("openlanguagedata/flores_plus", floresFiles, { gatedBy: "hf_right" });
  for (const split of ["dev", "devtest"]) {
    await expect(fetchFloresPlus("gle_Latn", split)).rejects.toThrow(
      `${hub.url}/datasets/openlanguagedata/flores_plus`,
    );
  }
});

test("SIB-200 gives one language's folder, under either code, also offline", async () => {
  const names = ["dev.tsv", "labels.txt", "test.tsv", "train.tsv"];
  await hubWith("Davlan/sib200", [...names.map((name) => `data/zho_Hans/${name}`), "data/gle_Latn/test.tsv"]);
  const folder = await fetchSib200("cmn_Hans");
  expect(readdirSync(folder).sort()).toEqual(names);
  await expect(fetchSib200("gle_Latn")).rejects.toThrow("lacks data/gle_Latn/train.tsv");
  vi.stubEnv("HF_HUB_OFFLINE", "1");
  expect(await fetchSib200("zho_Hans")).toBe(folder);
  await expect(fetchSib200("eus_Latn")).rejects.toThrow(HubUnreachableError);
});

test("Belebele gives one file, and says when it lacks a language", async () => {
  await hubWith("facebook/belebele", ["data/eus_Latn.jsonl", "data/guj_Gujr.jsonl"]);
  expect(read(await fetchBelebele("eus_Latn"))).toBe("data/eus_Latn.jsonl");
  await expect(fetchBelebele("gle_Latn")).rejects.toThrow(/facebook\/belebele lacks gle_Latn/);
});

test("Wikipedia's newest dump comes shard by shard", async () => {
  const shards = [0, 1].map((shard) => `20231101.ga/train-0000${shard}-of-00002.parquet`);
  const others = ["20220301.ga/train.parquet", "20231101.gag/train.parquet"];
  const [hub, reporter] = [await hubWith("wikimedia/wikipedia", [...others, ...shards.toReversed()]), recordNotices()];
  expect(read(await (await wikipediaShards("gle_Latn"))[0].fetch())).toBe(shards[0]);
  expect(hub.requests.filter(({ url }) => url.includes("/resolve/"))).toHaveLength(1);

  vi.stubEnv("HF_HUB_OFFLINE", "1");
  const [first] = await wikipediaShards("ga");
  expect(read(await first.fetch())).toBe(shards[0]);
  await expect(readAll(wikipediaShards("ga"))).rejects.toThrow(/lacks 20231101.ga\/train-00001-of-00002.parquet/);
  vi.stubEnv("CPTSCOPE_CACHE", scratchFolder());
  await expect(readAll(wikipediaShards("ga"))).rejects.toThrow(/lacks the other shards/);
  await expect(wikipediaShards("gle_Cyrl")).rejects.toThrow(/another script/);
  for (const offline of ["0", "1"]) {
    vi.stubEnv("HF_HUB_OFFLINE", offline);
    expect(await readAll(wikipediaShards("ga", reporter))).toEqual(shards);
  }
  expect(reporter.notices).toEqual([]);
});

test("FLORES codes become Wikipedia's", () => {
  const codes = ["eus_Latn", "zho_Hans", "cmn_Hans", "arb_Arab", "nob_Latn", "tgl_Latn", "als_Latn", "als", "ceb_Latn"];
  expect(codes.map(wikipediaCode)).toEqual(["eu", "zh", "zh", "ar", "no", "tl", "sq", "als", "ceb"]);
  const scripts = ["hin_Latn", "hin_Deva", "kor_Hang", "jpn_Jpan", "eus_Latn", "eu"];
  expect(scripts.filter(hasUnusualScript)).toEqual(["hin_Latn"]);
});

test.each(["", "data/"])('mOSCAR\'s shards are found under "%s", in numeric order', async (prefix) => {
  const shards = ["2.parquet", "10.parquet"].map((name) => `${prefix}gle_Latn/${name}`);
  await hubWith("oscar-corpus/mOSCAR", [...shards.toReversed(), `${prefix}eus_Latn/0.parquet`, "README.md"]);
  expect(await readAll(moscarShards("gle_Latn"))).toEqual(shards);
});

test("a task file reads a data set by name, from the files that its card lists", async () => {
  const hub = await startHub();
  const card = "---\nconfigs:\n- config_name: ga\n  data_files:\n  - {split: test, path: ga/test-*}\n---\n";
  const row = (q) => `${JSON.stringify({ q, a: "x" })}\n`;
  const shards = { "ga/test-1.jsonl": row("two"), "ga/test-0.jsonl": row("one"), "eu/test-0.jsonl": row("bat") };
  hub.publish("datasets/lab/quiz", { "README.md": card, ...shards });
  const taskOf = (name) =>
    loadTask(
      fileOf(
        "quiz.yaml",
        `{dataset_path: lab/quiz, dataset_name: ${name}, test_split: test, doc_to_text: q, doc_to_target: a}`,
      ),
    );
  expect((await taskOf("ga")).items.map(({ context }) => context)).toEqual(["one", "two"]);
  await expect(taskOf("eu")).rejects.toThrow(/dataset_name must be one of.*"ga"/);
});

test("Belebele is found under a code that FLORES+ renamed", async () => {
  await hubWith("facebook/belebele", ["data/zho_Hans.jsonl"]);
  expect(paperInputs("eng_Latn", "cmn_Hans").tasks).toContain("belebele:cmn_Hans");
  expect(read(await fetchBelebele("cmn_Hans"))).toBe("data/zho_Hans.jsonl");
});
