import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { compare, evaluate, readResults, repair, study } from "../../src/index.js";
import { difference, intervalOf } from "../../src/stats/intervals.js";
import { bleuCounts, chrfCounts, metricSample, metricValue } from "../../src/stats/metrics.js";
import { range } from "../../src/support/lists.js";
import { pythonPattern, titleCase } from "../../src/support/python-text.js";
import { Random } from "../../src/support/random.js";
import { loadTask } from "../../src/tasks/load.js";
import { BASE, expectClose, FINAL, PARALLEL, TEXT, where } from "../fixtures.js";
import { scratchFolder } from "../scratch.js";
import { chatModel, expectHarnessScores, scores, TASKS } from "./scores.js";

const own = (some) => Object.entries(some).filter(([name]) => name.endsWith(".yaml"));

function variantOf(name, text, rows?) {
  const folder = scratchFolder();
  writeFileSync(join(folder, rows?.name ?? "rows.jsonl"), rows?.text ?? readFileSync(join(TASKS, "rows.jsonl")));
  writeFileSync(join(folder, "task.yaml"), `include: ${join(TASKS, name)}\n${text}\n`);
  return join(folder, "task.yaml");
}

describe("task files", () => {
  test.each(own(scores.plain))("%s has the harness's values, item by item", (name, expected) =>
    expectHarnessScores(join(TASKS, name), expected),
  );

  test.each(own(scores.chat))("%s has its prompts and values in a chat template", async (name, expected) => {
    await expectHarnessScores(join(TASKS, name), expected, { chatTemplate: true });
    if (process.env.CPTSCOPE_TEST_MODEL) return;
    const { items } = await loadTask(join(TASKS, name), { chatTemplate: true, templateFolders: [BASE, chatModel()] });
    expect(items.map((item) => item.contexts?.[0] ?? item.context)).toEqual(expected.items.map(({ prompt }) => prompt));
  });

  test.each([
    ["metric_list: [{metric: ter}]", /the metric ter is not one of.*harness:/],
    ["metric_list: [{metric: chrf, aggregation: median}]", /aggregation median.*harness:/],
    ["process_docs: !function utils.clean", /no code is run.*harness:/],
    ["filter_list: [{name: x, filter: [{function: regex, regex_pattern: 'a*+'}]}]", /"a\*\+" cannot be matched/],
    ['doc_to_target: "{{options}}"', /chrf needs one target/],
    ["dataset_path: a/b/c", /neither a folder nor a name/],
  ])("refuses %s", (text, message) => expect(loadTask(variantOf("translation.yaml", text))).rejects.toThrow(message));

  test("refuses a chat template where there is none", () =>
    expect(evaluate({ model: BASE, task: join(TASKS, "metrics.yaml"), chatTemplate: true })).rejects.toThrow(
      /no chat template in .*base/,
    ));

  test("types a CSV column as pandas does, and reads a quote that wraps without an indent", async () => {
    const text =
      "dataset_kwargs: {data_files: {test: rows.csv}}\nnum_fewshot: 0\ndoc_to_text: '{{a}} {{b}} it''s\n{{c}}'";
    const rows = { name: "rows.csv", text: "ga,a,b,c\nx,1,1.50,7\ny,,2,8\n" };
    const { items } = await loadTask(variantOf("translation.yaml", text, rows));
    expect(items.map(({ context }) => context)).toEqual(["1.0 1.5 it's 7", "None 2.0 it's 8"]);
  });

  test("generation_config.json ends a text", async () => {
    const [model, task] = [chatModel(), join(TASKS, "translation.yaml")];
    writeFileSync(join(model, "generation_config.json"), JSON.stringify({ eos_token_id: range(360) }));
    const { items } = await evaluate({ model, task, ...where });
    expect(new Set(items.map(({ generated }) => generated))).toEqual(new Set([""]));
  });
});

test("patterns and title case are Python's", () => {
  for (const [pattern, text, spans] of scores.patterns) {
    const found = [...text.matchAll(pythonPattern(pattern))].map((match) => [
      match.index,
      match.index + match[0].length,
    ]);
    expect([pattern, text, found]).toEqual([pattern, text, spans]);
  }
  expect([..."აǆßéǄ"].map(titleCase)).toEqual(["ა", "ǅ", "Ss", "É", "ǅ"]);
});

describe("translation", () => {
  test.each(Object.entries(scores.translation))("chrF, chrF++ and BLEU are sacreBLEU's on %s", (_, expected) => {
    const { outputs, references } = expected;
    const metrics = [0, 2, "13a", "zh"].map((setting) => ({
      formula: typeof setting === "number" ? "chrf" : "bleu",
      counts: outputs.map((text, index) =>
        (typeof setting === "number" ? chrfCounts : bleuCounts)(text, references[index], setting),
      ),
    }));
    expectClose(
      metrics.map((metric) => metricValue(metric)),
      expected.all,
      1e-4,
    );
    expectClose(
      outputs.map((_, index) => metrics.map((metric) => metricValue(metric, [index]))),
      expected.each,
      1e-4,
    );
  });

  test("a paired bootstrap covers the true difference, and is narrower than either score's", () => {
    const random = new Random(1);
    const draw = (size) => {
      const items = range(size).map(() => [20 + random.below(60), 0.2 + 0.5 * random.uniform()]);
      return [0, 0.1].map((lead) => ({
        formula: "chrf",
        counts: items.map(([length, share]) => [
          length,
          length,
          Math.round(length * (share + lead * random.uniform())),
        ]),
      }));
    };
    const [worse, better] = draw(20_000).map((metric) => metricValue(metric));
    const intervals = range(100)
      .map(() => draw(16).map(metricSample))
      .map(([a, b]) => [intervalOf(difference(b, a)), intervalOf(a)]);
    expect(
      intervals.filter(([{ low, high }]) => low <= better - worse && better - worse <= high).length,
    ).toBeGreaterThanOrEqual(90);
    expect(intervals.every(([paired, alone]) => paired.high - paired.low < alone.high - alone.low)).toBe(true);
  });

  test("translate: names the languages, keeps an item out of its shots, and cuts Chinese by character", async () => {
    const task = await loadTask(`translate:${PARALLEL}`, { shots: 2 });
    expect(task.name).toBe("English to Irish");
    for (const { context, answers } of task.items) {
      expect(context).toMatch(
        /^(English sentence: .+\nIrish sentence: .+\n\n){2}English sentence: .+\nIrish sentence:$/,
      );
      expect(context).not.toContain(answers[0]);
    }
    const table = join(scratchFolder(), "a,b.tsv");
    writeFileSync(
      table,
      `id\tzh\ten\n${range(7)
        .map((row) => `${row}\t人人有权第${row}条\tArticle ${row} is here`)
        .join("\n")}\n`,
    );
    const chinese = await loadTask(`translate:${table}#en,zh`);
    expect([chinese.name, chinese.metrics[2].wordRule]).toEqual(["English to Chinese", "zh"]);
  });
});

describe("as outcomes", () => {
  const tasks = ["translation.yaml", "documents.yaml"].map((name) => join(TASKS, name));

  test("a study shows each on its own scale and in its own direction, with what was written", async () => {
    const out = scratchFolder();
    const { results } = await study({
      base: BASE,
      checkpoints: chatModel(),
      tasks,
      health: false,
      text: TEXT,
      lossBytes: 500,
      attributionBytes: 0,
      tokens: 256,
      window: 64,
      out,
      ...where,
    });
    const [final] = results.checkpoints;
    expectClose(final.scores.translation.metrics.bleu, scores.plain["translation.yaml"].metrics.bleu, 1e-3);
    expect(final.scores.documents.value / scores.plain["documents.yaml"].metrics.word_perplexity).toBeCloseTo(1, 3);
    expect(await readResults(out)).toEqual(results);
    const page = readFileSync(join(out, "report.html"), "utf8");
    expect(page).toMatch(/translation, chrF/);
    expect(page).toMatch(/word perplexity.*higher is worse/is);
    expect(page).toContain(JSON.stringify(scores.plain["translation.yaml"].items[0].responses[0]));
    expect(Object.values((await compare([out])).runs)[0].scores.translation).toMatchObject({ metric: "chrf" });
    for (const { scores: own } of final.swaps) {
      const { change, status } = own.documents ?? {};
      if (status === "harmed") expect(change.value).toBeGreaterThan(0);
    }
  });

  test("a translation that does not beat a copy of its source judges nothing", async () => {
    const rows = range(9).map((row) => [`Wellington had ${row}00 men`, `Bhí ${row}00 fear ag Wellington`]);
    const table = join(scratchFolder(), "pairs.tsv");
    writeFileSync(table, `en\tga\n${rows.map((row) => row.join("\t")).join("\n")}\n`);
    const sizes = { lossBytes: 100, attributionBytes: 0, tokens: 256, window: 64, health: false };
    const [out, task] = [scratchFolder(), { task: `translate:${table}`, shots: 0, limit: 2, name: "news" }];
    const { results } = await study({
      base: BASE,
      checkpoints: FINAL,
      tasks: [task],
      text: TEXT,
      ...sizes,
      out,
      ...where,
    });
    // By sacreBLEU, for any one of the rows.
    expect(results.outcomes.find(({ id }) => id === "news").chance).toBeCloseTo(46.351, 2);
    expect(readFileSync(join(out, "report.html"), "utf8")).toMatch(/chrF that copying the source gets, so no swap is/);
  });

  test("the picks that a study shows are those that acc_bytes counts", async () => {
    const options = ["ééééééé a", "Tá", "ceart agus dlí"];
    const rows = range(12).map((row) => JSON.stringify({ en: `Article ${row}`, options, label: row % 3 }));
    const task = variantOf("metrics.yaml", "metric_list: [{metric: acc_bytes}]", { text: rows.join("\n") });
    const { items } = await evaluate({ model: FINAL, task, ...where });
    const picks = items.map(({ logLikelihoods }) => {
      const perByte = logLikelihoods.map((value, choice) => value / Buffer.byteLength(options[choice]));
      return perByte.indexOf(Math.max(...perByte));
    });
    expect(picks).not.toEqual(items.map(({ predicted }) => predicted));
    const sizes = { lossBytes: 100, attributionBytes: 0, tokens: 256, window: 64, health: false };
    const settings = { base: BASE, checkpoints: FINAL, tasks: [task], text: TEXT, ...sizes, out: scratchFolder() };
    const { results } = await study({ ...settings, ...where });
    expect(results.tasks[0].items.map(({ answers }) => answers.cpt.predicted)).toEqual(picks);
  });

  test("a repair checks them", async () => {
    const texts = { keep: { gle: TEXT.gle }, restore: { eng: TEXT.eng }, steps: 1, lossBytes: 500, batchBytes: 128 };
    const { checks } = await repair({ base: BASE, model: FINAL, ...texts, tasks, out: scratchFolder(), ...where });
    expect(checks.map(({ metric }) => metric.name)).toEqual(["chrf", "word_perplexity"]);
    expect(checks[0].n).toBe(Math.ceil((await loadTask(tasks[0])).items.length / 2));
  });
});
