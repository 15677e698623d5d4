import { readFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { range } from "../../src/support/lists.js";
import { recordNotices } from "../../src/support/reporter.js";
import { matchesAnswer } from "../../src/tasks/grading.js";
import { loadTask } from "../../src/tasks/load.js";
import { parsePythonList, pythonText } from "../../src/tasks/python-values.js";
import { expectRefusal, fileOf, fixture, folderOf, jsonLines } from "./samples.js";

const sib200 = `sib200:${fixture("sib200")}`;
const rows = range(30).map((index) => ({ context: `Q${index}?`, choices: ["no", "yes"], answer: index % 2 }));
const choices = (items) => `choices:${fileOf("quiz.jsonl", jsonLines(items))}`;
const shotsOf = ({ context, text }) => context.slice(0, -text.length);

function yamlTask(settings, files = {}) {
  const base = readFileSync(fixture("tasks/_base.yaml"));
  const all = { "base.yaml": base, "choices.jsonl": jsonLines(rows), "mine.yaml": `include: base.yaml\n${settings}` };
  return join(folderOf({ ...all, ...files }), "mine.yaml");
}

test("each task has its name, kind and usual shots", async () => {
  const specs = [sib200, `belebele:${fixture("belebele.jsonl")}`, `irishqa:${fixture("irishqa")}`, choices(rows)];
  expect(
    await Promise.all([...specs, yamlTask(""), fixture("tasks/samples.yaml")].map((spec) => loadTask(spec))),
  ).toMatchObject([
    { name: "sib200", kind: "choice", shots: 10 },
    { name: "belebele", kind: "choice", shots: 0 },
    { name: "irishqa", kind: "generation", shots: 5, stop: ["\n", ".", ","], maxTokens: 256 },
    { name: "quiz", kind: "choice", shots: 0 },
    { name: "mine", kind: "choice", shots: 0 },
    { name: "samples", kind: "generation", shots: 2, stop: ["\n", "."], maxTokens: 8 },
  ]);
});

test.each([
  ["hne_Deva", "Chhattisgarhi"],
  ["apc_Arab_nort3139", "Levantine Arabic"],
  ["qqq_Latn", "qqq_Latn"],
])("the FLORES code %s names the language, whatever the text looks like", async (code, name) => {
  const table = fileOf("pairs.tsv", `eng_Latn\t${code}\nGood morning to you all.\tBonjour à vous tous, mes amis.\n`);
  expect((await loadTask(`translate:${table}`, { shots: 0 })).name).toBe(`English to ${name}`);
});

describe("chat templates", () => {
  const TURNS = "{% for m in messages %}{{ m.role }}: {{ m.content }}<end>{% endfor %}";
  const promptIn = async (template, settings = "") => {
    const templateFolders = [folderOf({ "chat_template.jinja": template })];
    return (await loadTask(yamlTask(settings), { chatTemplate: true, templateFolders })).items[0];
  };

  test.each([
    ["chat_template.jinja", `${TURNS}.\r\nown`],
    ["chat_template.json", JSON.stringify({ chat_template: `${TURNS}.\nown` })],
    ["tokenizer_config.json", JSON.stringify({ chat_template: `${TURNS}.\nown` })],
    ["tokenizer_config.json", JSON.stringify({ chat_template: [{ name: "default", template: `${TURNS}.\nown` }] })],
  ])("a model's own in %s comes before its base's: %#", async (name, content) => {
    const templateFolders = [folderOf({ [name]: content }), folderOf({ "chat_template.jinja": TURNS })];
    const { items } = await loadTask(yamlTask('description: ""'), { chatTemplate: true, templateFolders });
    expect(items[0].context).toBe(`user: ${items[0].text}<end>.\nown`);
  });

  test.each([
    ["{% if enable_thinking is false %}at once{% else %}<think>{% endif %}", "at once"],
    ["<think>\n", "<think>\n\n</think>\n\n"],
  ])("an answer is not scored as a thought: %j", async (opening, expected) => {
    const { context, text } = await promptIn(TURNS + opening, 'description: ""');
    expect(context).toBe(`user: ${text}<end>${expected}`);
  });

  test.each([
    `{% if messages[0].role == "system" %}{{ raise_exception("no") }}{% endif %}${TURNS}`,
    TURNS.replace("in messages", 'in messages if m.role != "system"'),
  ])("one that takes no system message still shows the description: %#", async (template) => {
    const { context, text } = await promptIn(template, 'description: "Be brief. "');
    expect(context).toBe(`user: Be brief. ${text}<end>`);
  });
});

describe("shots", () => {
  test("a limit samples across the file and changes no item", async () => {
    const whole = await loadTask(choices(rows), { shots: 3 });
    const part = await loadTask(choices(rows), { shots: 3, limit: 6 });
    const kept = part.items.map((item) => item.row);
    expect(part.items).toEqual(whole.items.filter((item) => kept.includes(item.row)));
    expect(kept).toHaveLength(6);
    expect(kept.at(-1)).toBeGreaterThan(15);
    expect(part.digest).not.toBe(whole.digest);
  });

  test("fixed shots are the first item's", async () => {
    const [first] = (await loadTask(sib200)).items;
    const fixed = await loadTask(sib200, { fixedShots: true });
    expect(new Set(fixed.items.map(shotsOf))).toEqual(new Set([shotsOf(first)]));
  });

  test("no item is among its own shots, even where the harness would put it there", async () => {
    const specs = [choices(rows), yamlTask("fewshot_split: null"), yamlTask("fewshot_config: {sampler: first_n}")];
    await fc.assert(
      fc.asyncProperty(
        fc.constantFrom(...specs),
        fc.integer({ min: 1, max: 29 }),
        fc.boolean(),
        async (spec, shots, fixedShots) => {
          for (const item of (await loadTask(spec, { shots, fixedShots })).items) {
            expect(shotsOf(item)).not.toContain(item.text);
            expect(new Set(shotsOf(item).match(/Q\d+\?/g)).size).toBe(shots);
          }
        },
      ),
      { seed: 1, numRuns: 15 },
    );
    const reporter = recordNotices();
    await loadTask(specs[1], { shots: 20, reporter });
    expect(reporter.notices).toEqual([expect.stringContaining("among their own shots")]);
  });

  test.each([false, true])("nor is its twin under another id (fixed: %s)", async (fixedShots) => {
    const twins = (count) => choices(range(2 * count).map((id) => ({ id, ...rows[id % count] })));
    for (const item of (await loadTask(twins(3), { shots: 4, fixedShots })).items) {
      expect(shotsOf(item)).not.toContain(item.text);
      expect(shotsOf(item).match(/Q\d\?/g)).toHaveLength(4);
    }
    await expectRefusal(loadTask(twins(3), { shots: 5, fixedShots }), /5 shots.*only 4/);
  });

  test("a sentence to translate is not shown with another of its translations", async () => {
    const table = fileOf("pairs.tsv", "en\tga\nHello.\tDia duit.\nYes.\tSea.\nHello.\tHaigh.\n");
    const { items } = await loadTask(`translate:${table}`, { shots: 1 });
    expect(items.map(shotsOf)[2]).toBe("English sentence: Yes.\nIrish sentence: Sea.\n\n");
  });

  test("more shots than rows", async () => {
    await expectRefusal(loadTask(sib200, { shots: 29 }), /29 shots.*only 28/);
    await expectRefusal(loadTask(choices(rows), { shots: 30 }), /30 shots.*only 29/);
    await expectRefusal(loadTask(sib200, { shots: -1 }), /whole number/);
    await expectRefusal(loadTask(sib200, { limit: 0 }), /whole number/);
  });
});

describe("rows", () => {
  test("the digest follows the items, not the file's form", async () => {
    const csv = fileOf("other.csv", "Context;Choices;Answer\r\nQ0?;['no', 'yes'];0\r\nQ1?;['no', 'yes'];yes\r\n");
    const { digest } = await loadTask(choices(rows.slice(0, 2)));
    expect((await loadTask(`choices:${csv}`)).digest).toBe(digest);
    expect((await loadTask(choices([rows[0], { ...rows[1], answer: 0 }]))).digest).not.toBe(digest);
  });

  test.each([
    [{ answer: 2 }, /row 2: the answer 2 is not among/],
    [{ answer: -1 }, /row 2: the answer -1/],
    [{ answer: 0.5 }, /row 2: the answer 0.5/],
    [{ answer: "maybe" }, /row 2: the answer "maybe"/],
    [{ answer: null }, /row 2: the answer null/],
    [{ answer: "1", choices: ["1", "2"] }, /index or the text/],
    [{ choices: ["yes", ""] }, /none blank/],
    [{ choices: "no, yes" }, /must be a list/],
    [{ context: undefined }, /row 2: "context" must be text/],
  ])("a row with %j", (change, message) =>
    expectRefusal(loadTask(choices([rows[0], { ...rows[1], ...change }])), message),
  );

  test.each([
    [["", "Q?"], "blank prompt, first row 1"],
    [["Q?", "Q?"], "same prompt"],
  ])("the prompts %j are reported", async (contexts, notice) => {
    const reporter = recordNotices();
    await loadTask(choices(contexts.map((context) => ({ ...rows[0], context }))), { reporter });
    expect(reporter.notices).toEqual([expect.stringContaining(notice)]);
  });

  test("SIB-200 labels in any case, its own labels, and a label outside them", async () => {
    const load = (files) => loadTask(`sib200:${folderOf(files)}`, { shots: 0 });
    expect((await load({ "test.csv": "TEXT,Category\nGo.,Travel \n" })).items[0].gold).toBe(1);
    const own = await load({ "test.tsv": "category\ttext\nspórt\tRith.\n", "labels.txt": "ceol\nspórt\n" });
    expect(own.items[0]).toMatchObject({ gold: 1, continuations: [" ceol", " spórt"] });
    await expectRefusal(
      load({ "test.tsv": "category\ttext\ntravel\tGo.\nfood\tEat.\n" }),
      /row 2: the category "food"/,
    );
    await expectRefusal(load({ "train.tsv": "" }), /no table named test/);
  });

  test("a Belebele answer outside 1 to 4", async () => {
    const lines = readFileSync(fixture("belebele.jsonl"), "utf8").replace('num": "3"', 'num": "0"');
    await expectRefusal(loadTask(`belebele:${fileOf("a.jsonl", lines)}`), /row 2: correct_answer_num is "0"/);
  });

  test.each(["C", 2, "glas"])("multiple-choice IrishQA with the answer %j", async (answer) => {
    const row = { context: "Tá sé glas.", question: "Cén dath?", choices: ["dubh", "bán", "glas", "buí"], answer };
    const folder = folderOf({
      "test.jsonl": jsonLines([row]),
      "fewshot.json": JSON.stringify([{ ...row, question: "Ó?" }]),
    });
    const [item] = (await loadTask(`irishqa:${folder}`, { shots: 1 })).items;
    expect(item).toMatchObject({ gold: 2, continuations: [" A", " B", " C", " D"] });
    expect(item.text).toBe("Comhthéacs: Tá sé glas.\nCeist: Cén dath?\nA: dubh\nB: bán\nC: glas\nD: buí\nFreagra:");
    expect(item.context).toContain("Freagra: C\n\nComhthéacs");
  });

  test.each(["sib200", "mmlu:x", "choices:"])("%s is not a task", (spec) =>
    expectRefusal(loadTask(spec), /is not a task/),
  );
});

describe("YAML tasks", () => {
  test.each([
    ["process_docs: !function utils.clean", /line 2, uses !function/],
    ["num_fewshots: 3", /num_fewshots is not supported/],
    ["fewshot_config: {fewshot_indices: [1]}", /fewshot_config.fewshot_indices is not supported/],
    ["generation_kwargs: {do_sample: true}", /do_sample: must be false/],
    ["filter_list: [{name: a, filter: [{function: regex}]}]", /filter_list applies only to generate_until/],
    ["metric_list: [{metric: exact_match, regexes_to_ignore: [a]}]", /exact_match is not one of acc/],
    ["dataset_path: cais/mmlu", /lacks the data set cais\/mmlu/],
    ["doc_to_text: contxt", /"contxt".*only the columns/],
    ["doc_to_text: '{{answer}}'", /only where the choices are contexts/],
    ["doc_to_target: [a, b]", /not among the choices/],
    ["num_fewshot: 1\nfewshot_split: null\nfewshot_config: {doc_to_text: q, samples: [{q: a}]}", /"{{q}}"/],
    ["test_split: dev", /no split "dev"/],
    ["dataset_kwargs: {data_files: {test: '*.jsonl'}}", /there is no file/],
  ])("%s is refused", (settings, message) => expectRefusal(loadTask(yamlTask(settings)), message));

  test("an include that comes round again", () =>
    expectRefusal(loadTask(yamlTask("", { "base.yaml": "include: mine.yaml" })), /included twice/));

  test("empty fields are reported", async () => {
    const reporter = recordNotices();
    const settings = "output_type: generate_until\nmetric_list: [{metric: bleu}]\ndoc_to_text: 'Q: {{context}}'";
    await loadTask(yamlTask(settings, { "choices.jsonl": jsonLines([{ ...rows[0], context: null }]) }), { reporter });
    expect(reporter.notices.join("\n")).toMatch(/"None"/);
  });

  test("any list of texts survives being printed and read as Python", () => {
    fc.assert(
      fc.property(
        fc.array(
          fc.string({ unit: fc.oneof(fc.constantFrom(..."'\"\\\n,[] "), fc.string({ unit: "binary", maxLength: 1 })) }),
        ),
        (list) => {
          expect(parsePythonList(pythonText(list))).toEqual(list);
        },
      ),
      { seed: 1 },
    );
  });
});

test.each([
  [" i gCorcaigh", ["Gaillimh", "I gCorcaigh."], true],
  ["O’Neill  – é", ["O'Neill e\u0301"], true],
  ["ta", ["Tá."], false],
  ["Tá sé", ["Tá"], false],
  ["", ["?"], false],
  ["+", ["+"], true],
])("matchesAnswer(%j, %j) is %s", (generated, answers, expected) => {
  expect(matchesAnswer(generated, answers)).toBe(expected);
});
