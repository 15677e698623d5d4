import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { study } from "../../src/index.js";
import { pythonCommand } from "../../src/support/python-process.js";
import { loadTask } from "../../src/tasks/load.js";
import { run } from "../cli/command.js";
import { BASE, FINAL, PARALLEL, where } from "../fixtures.js";
import { scratchFolder } from "../scratch.js";
import { RUNS_SLOW } from "../slow.js";
import { expectHarnessScores, scores, TASKS } from "./scores.js";

// The data sets' names are folders here. On any rank but 0, IFEval downloads nothing.
process.chdir(TASKS);
Object.assign(process.env, { HF_DATASETS_OFFLINE: "1", LOCAL_RANK: "1" });
const named = (some) => Object.entries(some).filter(([name]) => !name.endsWith(".yaml"));

test("says what to install where Python is missing", async () => {
  const env = { CPTSCOPE_PYTHON: join(scratchFolder(), "python") };
  const { code, stderr } = await run(["eval", FINAL, "--task", "harness:arc_easy"], { env });
  expect([code, stderr]).toEqual([2, expect.stringMatching(/pip install 'lm_eval/)]);
});

describe.runIf(RUNS_SLOW)("with lm-eval", () => {
  test.each(named(scores.plain))("harness:%s has its values, item by item", (name, expected) =>
    expectHarnessScores(`harness:${name}`, expected),
  );

  test.each(named(scores.chat))("harness:%s has them in a chat template", (name, expected) =>
    expectHarnessScores(`harness:${name}`, expected, {
      chatTemplate: true,
      shots: name.startsWith("belebele") ? 1 : 0,
    }),
  );

  test.each(
    [
      "belebele_eus_Latn",
      "xnli_fr",
      "xstorycloze_eu",
      "arc_easy",
      "multiblimp_gle",
      "mgsm_direct_fr",
      "lambada_openai",
    ].filter((name) => name in scores.plain),
  )("the harness's own file of %s runs without it", (name) => {
    const find = "from importlib.util import find_spec; print(find_spec('lm_eval').submodule_search_locations[0])";
    const folder = execFileSync(pythonCommand(), ["-c", find], { encoding: "utf8" }).trim();
    return expectHarnessScores(join(folder, "tasks", scores.files[name]), scores.plain[name]);
  });

  test("refuses an unknown name, and a task that samples", async () => {
    await expect(loadTask("harness:no_such_task")).rejects.toThrow(/no_such_task.*lm-eval ls tasks/s);
    const file = join(scratchFolder(), "sampled.yaml");
    writeFileSync(
      file,
      `include: ${join(TASKS, "translation.yaml")}\ngeneration_kwargs: {do_sample: true, temperature: 0.7}\n`,
    );
    await expect(loadTask(`harness:${file}`)).rejects.toThrow(/more than one greedy answer/);
  });

  test("no item is among its own shots where the task names no split for them", async () => {
    const file = join(scratchFolder(), "own-shots.yaml");
    writeFileSync(file, `include: ${join(TASKS, "translation.yaml")}\nfewshot_split: null\nnum_fewshot: 4\n`);
    for (const { text, requests } of (await loadTask(`harness:${file}`)).items) {
      expect(requests[0].context.split(text)).toHaveLength(2);
      expect(new Set(requests[0].context.split("\n\n")).size).toBe(5);
    }
  });

  test("refuses a metric that has no value on these items", async () => {
    const folder = scratchFolder();
    writeFileSync(join(folder, "own.py"), 'def correlation(items):\n    return float("nan")\n');
    const metric = "{metric: exact_match, aggregation: !function own.correlation, higher_is_better: true}";
    const file = join(folder, "undefined.yaml");
    writeFileSync(file, `include: ${join(TASKS, "translation.yaml")}\nmetric_list: [${metric}]\n`);
    const task = await loadTask(`harness:${file}`, { limit: 3 });
    await expect(task.grade([["a"], ["b"], ["c"]])).rejects.toThrow(/gives no number for exact_match/);
  });

  test("is an outcome of a study, with its own direction, and is stored", async () => {
    const tasks = ["harness:lambada_openai", "harness:afrixnli_en_direct_swa"];
    const settings = {
      base: BASE,
      checkpoints: FINAL,
      tasks,
      parallel: PARALLEL,
      pairs: 4,
      lossBytes: 0,
      attributionBytes: 0,
      health: false,
      out: scratchFolder(),
      ...where,
    };
    const { results } = await study(settings);
    expect(results.outcomes.flatMap(({ metric }) => metric ?? [])).toEqual([
      { name: "perplexity", isAccuracy: false, higherIsBetter: false },
      { name: "f1", isAccuracy: false, higherIsBetter: true },
    ]);
    expect((await study(settings)).computed).toBe(0);
  });
});
