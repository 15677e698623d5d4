import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { recordNotices } from "../../src/support/reporter.js";
import { loadTokenizer } from "../../src/tokenizer/tokenizer.js";
import { trainTokenizer } from "../../src/tokenizer/train.js";
import { scratchFolder } from "../scratch.js";
import { readCases } from "./cases.js";

const texts = readCases().texts.slice(0, 6);

async function trained(corpus, size) {
  const folder = scratchFolder();
  await trainTokenizer(corpus, size, folder);
  return { folder, file: readFileSync(join(folder, "tokenizer.json"), "utf8") };
}

test("joins the commonest pair first, and stops when none is left", async () => {
  const { folder, file } = await trained(["xyz", "xyz", "yz", "ab", "aaa"], 1000);
  expect(JSON.parse(file).model.merges.join(" ")).toBe("y,z a,a x,yz a,b aa,a");
  expect((await loadTokenizer(folder)).size).toBe(257 + 5);
});

test("does not depend on the order of the texts", async () => {
  expect((await trained(texts.toReversed(), 300)).file).toBe((await trained(texts, 300)).file);
});

test("has the size asked for and an EOS, and spells unseen text", async () => {
  const tokenizer = await loadTokenizer((await trained(texts, 300)).folder);
  expect(tokenizer).toMatchObject({ size: 300, eosId: 0, bosId: null, addsBos: false });
  expect(await tokenizer.decode((await tokenizer.encode(["Ωμέγα 🦉"], "plain"))[0])).toBe("Ωμέγα 🦉");
});

test("is one tokenizer whatever the model's family", async () => {
  const [{ folder }, reporter] = [await trained(texts, 300), recordNotices()];
  const families = ["llama", "qwen2", "gpt2", "gemma2"];
  const loaded = await Promise.all(
    families.map((model_type) => loadTokenizer(folder, { config: { model_type }, reporter })),
  );
  expect(new Set(loaded.map(({ digest }) => digest)).size).toBe(1);
  expect(reporter.notices).toEqual([]);
});

test("refuses a size below the alphabet", async () => {
  await expect(trainTokenizer(texts, 256, scratchFolder())).rejects.toThrow(/at least 257, not 256/);
});
