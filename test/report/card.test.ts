import { appendFileSync, cpSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { repairSchema } from "../../src/commands/repair/settings.js";
import { swap } from "../../src/commands/swap.js";
import { languageCode } from "../../src/data/languages.js";
import { modelDigest, openModel } from "../../src/model/model.js";
import { prepareCard } from "../../src/report/card.js";
import { train } from "../../src/train/train.js";
import { scratchFolder } from "../scratch.js";
import { BASE, ENGLISH, filesUnder, IRISH, tinyRecipe } from "../train/runs.js";

const TRAINED = "test/fixtures/study/run/checkpoint-4";
const COMMIT = "0123456789abcdef0123456789abcdef01234567";

function cardIn(folder) {
  const text = readFileSync(join(folder, "README.md"), "utf8");
  const command = /^`{3,}sh\n(.*)\n`{3,}$/m.exec(text)[1];
  return { text, command, head: parse(/^---\n(.*?)\n---\n/s.exec(text)[1], { version: "1.1" }) };
}

/** A copy of a model under a user's name, with a card that has this head. */
function copyOf(model, head, folder = join(scratchFolder(), "alice", "model")) {
  cpSync(model, folder, { recursive: true });
  if (head) writeFileSync(join(folder, "README.md"), `\uFEFF---\r\n${head}\r\n---\r\n# Theirs`);
  return folder;
}

function inCache(name, head) {
  return copyOf(BASE, head, join(process.env.HF_HOME, "hub", `models--lab--${name}`, "snapshots", COMMIT));
}

function expectNoPaths(folder) {
  for (const name of Object.keys(filesUnder(folder)).filter((own) => !own.endsWith(".safetensors"))) {
    expect(readFileSync(join(folder, name), "utf8"), name).not.toMatch(/alice|cptscope-test|fixtures/);
  }
}

async function swapped(settings) {
  return (await swap({ base: BASE, model: TRAINED, take: "ffn@1", out: join(scratchFolder(), "alice"), ...settings }))
    .out;
}

test("a checkpoint's card says what was done to which model, and its folder holds no path", async () => {
  const base = inCache(
    "tiny",
    "license: other\nlicense_name: lab-1.0\nlicense_link: LICENSE\nlanguage: [en, 'no', code]",
  );
  for (const [file, key] of [
    ["config.json", "_name_or_path"],
    ["tokenizer_config.json", "special_tokens_map_file"],
  ]) {
    const settings = JSON.parse(readFileSync(join(base, file), "utf8"));
    writeFileSync(join(base, file), JSON.stringify({ ...settings, [key]: "/home/alice/model" }));
  }
  const text = [`gle_Latn=${IRISH}`, `news=${ENGLISH}`];
  const run = await train(tinyRecipe({ base, text, steps: 2, phases: [{ gle_Latn: 1, news: 1 }], memory: "1GB" }));
  const { directory } = run.checkpoints[0];
  const card = cardIn(directory);
  expect(card.head).toEqual({
    library_name: "transformers",
    pipeline_tag: "text-generation",
    base_model: "lab/tiny",
    base_model_relation: "finetune",
    language: ["ga", "en", "no"],
    license: "other",
    license_name: "lab-1.0",
    license_link: `https://huggingface.co/lab/tiny/blob/${COMMIT}/LICENSE`,
    tags: ["cptscope"],
  });
  expect(card.command).toBe(
    `cptscope train --base lab/tiny@${COMMIT} --text gle_Latn=FILE_1 news=FILE_2 --phases gle_Latn=1,news=1 ` +
      "--held-out-bytes 200 --steps 2 --batch 2 --window 16 --lr 0.003 --save-every 2 --out OUT",
  );
  const losses = run.heldOut.map(({ bitsPerByte }) => bitsPerByte.gle_Latn.toFixed(3));
  expect(card.text).toContain(`| Irish | ${losses.join(" | ")} |`);
  expect(card.text).toContain("2 of 2 steps: 64 tokens");
  const [before, after] = [await openModel(base), await openModel(directory)];
  expect(card.text).toContain(`| lab-1.0 | ${await modelDigest(before)} |`);
  expect(card.text).toMatch(/\| FILE\\_2 \| Text \| – \| [0-9a-f]{64} \|/);
  expectNoPaths(directory);
  expect(after.tokenizer.digest).toBe(before.tokenizer.digest);

  // What is made from it in turn inherits all that.
  expect(cardIn(await swapped({ base: directory, model: directory })).head).toEqual(card.head);
  const digest = await modelDigest(after);
  rmSync(join(directory, "README.md"));
  expect(await modelDigest(await openModel(directory))).toBe(digest);
});

test("an adapter names only its very base, by its Hub id also through a link to the cache", async () => {
  const link = join(scratchFolder(), "alice");
  symlinkSync(inCache("linked", "license: mit"), link);
  const adapterOn = async (base) => (await train(tinyRecipe({ base, lora: 2, steps: 1 }))).checkpoints[0].directory;
  const adapter = await adapterOn(link);
  const named = { base_model: "lab/linked", license: "mit" };
  expect(cardIn(adapter).head).toMatchObject({ ...named, library_name: "peft", base_model_relation: "adapter" });
  expectNoPaths(adapter);
  expect((await openModel(adapter)).checkpoint.adapter.changed.length).toBeGreaterThan(0);
  const merged = cardIn(await swapped({ base: adapter, model: adapter }));
  expect(merged.head).toMatchObject({ ...named, library_name: "transformers", base_model_relation: "finetune" });

  const onLocal = cardIn(await adapterOn(copyOf(BASE, "base_model: lab/earlier")));
  expect(onLocal.head).not.toHaveProperty("base_model");
  expect(onLocal.text).toContain("A local model, from lab/earlier");
});

test("a run from scratch has no base and no licence", async () => {
  const run = await train(tinyRecipe({ base: undefined, config: copyOf(BASE, "license: mit"), steps: 1 }));
  for (const folder of [run.base, run.checkpoints[0].directory]) {
    expect(Object.keys(cardIn(folder).head)).toEqual(["library_name", "pipeline_tag", "language", "tags"]);
    expect(cardIn(folder).command).toContain("--config CONFIG");
    expectNoPaths(folder);
  }
});

test.each([
  [undefined],
  ["language: en"],
  ["base_model: /home/alice/base\nlicense: /home/alice/LICENSE"],
  [`base_model: [test/fixtures, ./alice/base, 3]\nlicense: [mit, gemma]`],
  ["library_name: peft\nbase_model: alice/base"],
  ["license: [\nbase_model: lab/tiny"],
])("nothing is guessed from the card %j", async (head) => {
  const out = await swapped({ base: copyOf(BASE, head) });
  expect(Object.keys(cardIn(out).head)).toEqual(["library_name", "pipeline_tag", "tags"]);
  expect(cardIn(out).command).toBe("cptscope swap BASE MODEL --take ffn@1 --out OUT");
  expectNoPaths(out);
});

test("the command names the layers that a study's hub stands for", async () => {
  const study = scratchFolder();
  writeFileSync(
    join(study, "results.json"),
    JSON.stringify({ hub: { hub: [1, 2], interface: [0, 3, 4, 5], hubFound: true } }),
  );
  const { command } = cardIn(await swapped({ take: "ffn@hub:0.5+attention@interface", study }));
  expect(command).toBe("cptscope swap BASE MODEL --take ffn@1-2:0.5+attention@0,3-5 --out OUT");
});

test("a merge names both parents, and neither licence where theirs differ", async () => {
  const card = cardIn(
    await swapped({ base: inCache("a", "license: mit"), add: inCache("b", "license: cc-by-nc-4.0") }),
  );
  expect(card.head).toMatchObject({ base_model: ["lab/a", "lab/b"], base_model_relation: "merge" });
  expect(card.head.license).toBe("unknown");
  expect(card.text).toMatch(/\| mit \|.*\| cc-by-nc-4.0 \|.*licences differ/s);
});

test("findings lose their paths, users' words stay text, and a README that is there stays", async () => {
  const [folder, base] = [scratchFolder(), copyOf(BASE)];
  const table = join(scratchFolder(), "alice_notes.tsv");
  writeFileSync(table, "");
  const keep = { "```\n# x": `${table}#text`, eus: "wikipedia:eu" };
  const tasks = [
    `choices:${table}`,
    { task: "sib200:eus_Latn" },
    "harness:test",
    "https://alice:hf_secret@host/t.yaml",
  ];
  const settings = repairSchema.parse({ base, model: base, keep, restore: { eng: "alice" }, tasks, out: folder });
  const command = { name: "repair", schema: repairSchema };
  const write = await prepareCard({
    command,
    settings,
    models: { base: await openModel(base), model: await openModel(base) },
  });
  await write(folder, [`${table} is short, and ${join(base, "config.json")} odd.`, "<img src=x> [a](b)"]);
  const card = cardIn(folder);
  expect(card.text).toContain("FILE\\_1 is short, and MODEL/config.json odd.\n\n\\<img src=x\\> \\[a\\](b)");
  expect(card.text).toContain(
    "````sh\ncptscope repair BASE MODEL --keep '``` # x=FILE_1#text' eus=wikipedia:eu --restore eng=FILE_2 " +
      "--task choices:FILE_1 sib200:eus_Latn harness:FILE_3 FILE_4 --out OUT\n````",
  );
  expectNoPaths(folder);
  const stored = write.withoutPaths({ page: join(folder, "report.html"), notices: [`${table} is short.`], steps: 2 });
  expect(stored).toEqual({ page: "OUT/report.html", notices: ["FILE_1 is short."], steps: 2 });
  appendFileSync(join(folder, "README.md"), "Mine");
  await write(folder, []);
  expect(cardIn(folder).text).toBe(`${card.text}Mine`);
});

test("languages go by their shortest codes", () => {
  const names = ["gle", "eu", "cmn_Hans", "pt-BR", "apc_Arab_sout3123", "quy", "text", "new", "xx", "irish"];
  expect(names.map(languageCode)).toEqual(["ga", "eu", "zh", "pt", "apc", "quy", ...Array(4).fill(undefined)]);
});
