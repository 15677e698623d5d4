// Inputs on which a study could say more, or less, than its measurements hold.

import { cpSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import { check, compare, study, train } from "../../src/index.js";
import { withLongOnesCut } from "../../src/measure/passages.js";
import { BASE, FINAL, readJson, TEXT } from "../fixtures.js";
import { scratchFolder } from "../scratch.js";
import { textLike } from "../train/runs.js";
import { editedModel, FEW, tinyStudy } from "./studies.js";

const small = (changes) => tinyStudy({ checkpoints: [FINAL], tasks: [], ...FEW, ...changes });

function copyOfFinal() {
  const folder = join(scratchFolder(), "model");
  cpSync(FINAL, folder, { recursive: true });
  return folder;
}

test("a book as one document gives the findings of its lines", async () => {
  const book = join(scratchFolder(), "book.jsonl");
  writeFileSync(book, JSON.stringify({ text: readFileSync(TEXT.gle, "utf8") }));
  const [whole, lines] = await Promise.all(
    [book, TEXT.gle].map(async (gle) => (await study(small({ text: { ...TEXT, gle }, lossBytes: 6000 }))).results),
  );
  expect(whole.outcomes.find(({ id }) => id === "loss:gle").n).toBeGreaterThanOrEqual(32);
  expect(whole.findings.join()).toMatch(/Training improved[^.]*Irish loss/);
  const [own, other] = [whole, lines].map(({ checkpoints }) => checkpoints[0].gains["loss:gle"]);
  expect(own.value).toBeGreaterThan(other.low);
  expect(own.value).toBeLessThan(other.high);
});

test("a change that the first tokens make is told apart", async () => {
  // Only what follows BOS changes much.
  const edited = await editedModel(FINAL, (name, values) => {
    if (name === "embed_tokens.weight") values.copyWithin(0, 32 * 100, 32 * 101);
  });
  const { findings } = (
    await study(small({ separateLines: true, base: FINAL, checkpoints: [edited], lossBytes: 3000 }))
  ).results;
  expect(findings.join()).toMatch(/first tokens.* decide much of the change in Irish loss/);
  expect((await study(small({ separateLines: true, lossBytes: 3000 }))).results.findings.join()).not.toMatch(
    /first tokens.* in Irish loss/,
  );
});

test("a large change on a single short document is called unsettled, not absent", async () => {
  const { findings } = (await study(small({ text: { gle: TEXT.gle }, lossBytes: 40 }))).results;
  expect(findings.join()).toMatch(/moved Irish loss .* too little text \(n = 1\)/);
  expect(findings[0]).toContain("beyond noise");
});

test("pieces keep all the text but the white space at their ends, and no piece is long", () => {
  const text = fc.string({ unit: fc.constantFrom(..."ab .\n。語😀", "e\u0301"), maxLength: 3000, size: "max" });
  const ink = (documents) => documents.join("").replace(/\s/g, "");
  fc.assert(
    fc.property(fc.array(text, { maxLength: 4 }), (documents) => {
      const pieces = withLongOnesCut(documents);
      expect(ink(pieces)).toBe(ink(documents));
      for (const piece of pieces) {
        expect(Buffer.byteLength(piece)).toBeLessThanOrEqual(Math.max(512, Buffer.byteLength(documents.join("")) / 16));
        expect(piece).not.toMatch(/^\p{M}|\p{Surrogate}/u);
      }
    }),
    { seed: 1 },
  );
});

test("other special tokens alone change neither the loss nor the neurons", async () => {
  const folder = copyOfFinal();
  const edit = (name, change) => writeFileSync(join(folder, name), JSON.stringify(change(readJson(folder, name))));
  edit("tokenizer.json", (file) => ({ ...file, post_processor: null }));
  edit("tokenizer_config.json", (file) => ({ ...file, bos_token: "</s>", eos_token: "<s>" }));
  const [same, other] = await Promise.all(
    [FINAL, folder].map(
      async (model) => (await study(small({ checkpoints: [model], addBos: false, tokens: 1024 }))).results,
    ),
  );
  expect(other.checkpoints[0].scores).toEqual(same.checkpoints[0].scores);
  expect(other.checkpoints[0].neurons).toEqual(same.checkpoints[0].neurons);
  expect(other.notices.join()).toMatch(
    /starts a text with <s>, and model with <\/s>\. Loss is scored after the base's/,
  );
});

test("pairs without the target language are named, whatever the languages are called", async () => {
  const parallel = ["udhr:eng", "udhr:cym"];
  const settings = (source) => small({ parallel, pairs: 8, text: { eng: "udhr:eng", mine: source } });
  expect((await check(settings("udhr:cym"))).notices.join()).not.toContain("other languages");
  const { results } = await study(settings("udhr:deu_1996"));
  expect(results.notices.join()).toMatch(/target language is mine, but .* pairs of eng and cym/);
  expect(results.verdicts[0].explanation).toContain("have no side in mine");
});

test("the recommended command repeats the run's settings and languages", async () => {
  const out = join(scratchFolder(), "run");
  const recipe = {
    base: BASE,
    text: { eng: textLike(TEXT.eng), gle: textLike(TEXT.gle) },
    mix: { gle: 3, eng: 1 },
    steps: 2,
    batch: 4,
    window: 16,
    lr: 0.004,
  };
  await train({ ...recipe, weightDecay: 0.1, heldOutBytes: 0, health: false, threads: 1, out });
  const { trainCommand } = (await study(small({ checkpoints: [out] }))).results.recommendation;
  expect(trainCommand).toContain("--text eng=CORPUS gle=CORPUS --mix eng=1 gle=3 ");
  expect(trainCommand).toContain("--steps 2 --batch 4 --window 16 --lr 0.004 --weight-decay 0.1 --");
});

test("it takes what a Trainer's log holds, and no length from a model without a step", async () => {
  const logged = (await study(small({}))).results.recommendation;
  expect(logged.trainCommand).toContain("--steps 12 --lr 0.01 --batch 16 --");
  expect(logged.explanation).toContain("add --window");
  const folder = copyOfFinal();
  rmSync(join(folder, "trainer_state.json"));
  expect((await study(small({ checkpoints: [folder] }))).results.recommendation.trainCommand).toContain(
    "--steps STEPS",
  );
});

test("a task that the checkpoint only guesses is never the worst, and gets no status", async () => {
  const settings = tinyStudy({ checkpoints: [FINAL], pairs: 4 });
  const { results, reportPath } = await study(settings);
  expect(results.findings.join()).toMatch(/On SIB-200, the checkpoint is no better than/);
  expect(results.checkpoints[0].swaps.map(({ worstTask }) => worstTask)).not.toContain("sib200");
  expect(Object.values((await compare([settings.out])).runs.tiny.swaps).map((own) => own.worstTask)).not.toContain(
    "sib200",
  );
  expect(readFileSync(reportPath, "utf8")).toContain("not judged");
});
