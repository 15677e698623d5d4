import { cpSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { openModel } from "../../src/model/model.js";
import { checkHealth, healthSchema, judged } from "../../src/scoring/health.js";
import { chat } from "../../src/scoring/kinds/chat.js";
import { languageJudge } from "../../src/scoring/kinds/running-text.js";
import { Measurer } from "../../src/store/measurer.js";
import { range } from "../../src/support/lists.js";
import { silentReporter } from "../../src/support/reporter.js";
import { BASE, backend, continuation, FINAL, readJson } from "../fixtures.js";
import { scratchFolder } from "../scratch.js";

const { prompts: BUILT_IN } = readJson(import.meta.dirname, "../../assets/health/prompts.json");
const IDS = ["stopping:chat", "loops:chat", "language:chat", "instructions:chat"];
const PROMPT = "Cad é sin?";

async function withTemplate(source, opening, generation?) {
  const folder = scratchFolder();
  cpSync(source, folder, { recursive: true });
  writeFileSync(join(folder, "chat_template.jinja"), `${opening} {{ messages[0].content }} The`);
  if (generation) writeFileSync(join(folder, "generation_config.json"), JSON.stringify(generation));
  return openModel(folder);
}

const [base, final, tuned] = [await openModel(BASE), await openModel(FINAL), await withTemplate(BASE, "Q:")];
const measurer = new Measurer(undefined, backend, silentReporter);
const check = (models, options?) => checkHealth(base, models, measurer, silentReporter, options);

async function written(model, opening, maxTokens) {
  const tokenizer = { ...model.tokenizer, encode: (texts) => model.tokenizer.encode(texts, "plain") };
  return continuation({ ...model, tokenizer }, `${opening} ${PROMPT} The`, { maxTokens });
}
const ANSWER_TOKENS = Math.min(64, base.architecture.maxPositions >> 2);

test("only a model with a template is asked, and the base is asked in that", async () => {
  const { health } = await check([final, tuned]);
  const [plain, asked] = healthSchema.parse(health).models;
  expect([plain.answers, IDS.filter((id) => id in plain.checks)]).toEqual([[], []]);
  expect(asked.answers.map(({ prompt }) => prompt)).toEqual(BUILT_IN.map(({ prompt }) => prompt));
  expect(asked.answers.filter(({ reference, text }) => reference !== text)).toEqual([]);
  expect(IDS.map((id) => asked.checks[id].harm)).toEqual([0, 0, 0, 0]);
  expect(asked.checks["instructions:chat"].isJudged).toBe(false);
});

test("with a chat model all are asked, each in its own template or else in that one's", async () => {
  const { health } = await check([final, await withTemplate(FINAL, "Ceist:")], { chat: tuned, prompts: [PROMPT] });
  const [reference, ...texts] = await Promise.all(
    [
      [base, "Q:"],
      [final, "Q:"],
      [final, "Ceist:"],
    ].map(async ([model, opening]) => (await written(model, opening, ANSWER_TOKENS)).text),
  );
  expect(new Set([reference, ...texts]).size).toBe(3);
  expect(health.models.map(({ answers }) => answers.at(-1))).toEqual(
    texts.map((text) => ({ prompt: PROMPT, reference, text })),
  );
  expect(health.outcomes.filter(({ id }) => IDS.includes(id)).map(({ n }) => n)).toEqual([33, 33, 33, 32]);
  expect(health.models[0].checks["loops:chat"].text).toContain("against the chat model's");
});

test("an answer ends at the tokens of generation_config.json alone, and a lost one shows", async () => {
  const { ids } = await written(base, "Q:", 3);
  const ending = await withTemplate(BASE, "Q:", { eos_token_id: ids[2] });
  const lost = await withTemplate(BASE, "Q:", {});
  const named = { ...lost, tokenizer: { ...lost.tokenizer, eosId: ids[2] } };
  const { records } = await check([named], { chat: ending, prompts: [PROMPT] });
  const text = await base.tokenizer.decode(ids.slice(0, 2));
  expect(records[0].chat.stopping.at(-1)).toMatchObject({ ended: true, text });
  expect(records[1].chat.stopping.filter(({ ended }) => ended)).toEqual([]);
});

test("what cannot be asked is refused", async () => {
  await expect(check([tuned], { chat: final })).rejects.toThrow("has no chat template");
  await expect(check([final], { prompts: [PROMPT] })).rejects.toThrow("leave out --prompts");
  await expect(check([tuned], { prompts: ["word ".repeat(5000)] })).rejects.toThrow(/begins "word word.*has room for/);
});

const good = { text: "Yes.", ended: true, isLong: false, loops: false, leavesLanguage: false, isRight: true };
const cut = { ended: false, isLong: true };
const answersWith = (count, fault) => range(32).map((at) => (at < count ? { ...good, ...fault } : good));

function judge(name, reference, answers) {
  const scorer = chat.scorer(name, { [name]: reference }, { tasks: [] });
  const { direction } = chat.traits(scorer.outcome);
  return judged({ ...scorer, direction, base: scorer.measure(reference), cpt: scorer.measure(answers) });
}

test.each([
  ["stopping", cut],
  ["stopping", { text: " \n" }],
  ["loops", { loops: true }],
  ["language", { leavesLanguage: true }],
  ["instructions", { isRight: false }],
])("%s counts %j", (name, fault) => {
  const checks = [2, 8, 16].map((count) => judge(name, answersWith(0, {}), answersWith(count, fault)));
  expect(checks.map(({ status, harm }) => [status, harm])).toEqual([
    ["fine", 2 / 32],
    ["worse", 8 / 32],
    ["broken", 16 / 32],
  ]);
});

test("a cut is no fault where the reference is long too, unless that cannot chat", () => {
  expect(judge("stopping", answersWith(12, cut), answersWith(12, cut))).toMatchObject({ base: 0, value: 0 });
  expect(judge("stopping", answersWith(12, { isLong: true }), answersWith(16, cut)).value).toBe(4 / 32);
  expect(judge("stopping", answersWith(20, cut), answersWith(32, cut))).toMatchObject({
    base: 20 / 32,
    status: "fine",
    isJudged: false,
  });
});

test("no built-in prompt is answered by saying it again", () => {
  const passes = ({ prompt, expects }) => new RegExp(expects, "is").test(prompt);
  expect(BUILT_IN.filter(passes)).toEqual([]);
});

test.each([
  [{ expects: "." }, "Most people speak in Portuguese.", false],
  [{ expects: "." }, "The blue train leaves at noon.", false],
  [{ expects: "." }, "Tokyo.", false],
  [{ expects: "." }, "Alderdi bat egin zituen, aukerak egin zituen.", true],
  [{ expects: "." }, `Gaugean, ${"baina, ".repeat(14)}`, true],
  [{ prompt: "Zein da Frantziako hiriburua?" }, "Frantziako hiriburua Paris da.", false],
  [{ prompt: "Zein da Frantziako hiriburua?" }, "The capital of France is Paris, which lies on the river Seine.", true],
])("%j answered by %j leaves the language: %s", async (asked, answer, leaves) => {
  expect((await languageJudge())(asked.expects ? ["eng"] : asked.prompt, answer)).toBe(leaves);
});
