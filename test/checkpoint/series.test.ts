import { mkdirSync, rmSync, symlinkSync, truncateSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it, vi } from "vitest";
import { listSeries } from "../../src/checkpoint/series.js";
import { readTrainerState } from "../../src/checkpoint/training-run.js";
import { InputError } from "../../src/support/errors.js";
import { recordNotices } from "../../src/support/reporter.js";
import { scratchFolder } from "../scratch.js";
import { copyOfLayout, expectRefusal, layout, writeFile } from "./layouts.js";

const REVISIONS = ["main", "step1000", "step900", "step0", "stepX"];

vi.mock("../../src/huggingface/models.js", () => ({
  listRevisions: async () => REVISIONS,
  resolveModelFolder: async (source) => {
    const name = ["llama", "tied", "gpt2", "sharded"][REVISIONS.indexOf(source.split("@")[1])];
    if (!name) throw new InputError(`${source} lacks the weights.`);
    return layout(name);
  },
}));

/** From each checkpoint's path to its trainer state, or null for none. */
function run(states) {
  const folder = scratchFolder();
  for (const [name, state] of Object.entries(states)) {
    copyOfLayout("tied", join(folder, name));
    if (state) writeFile(join(folder, name, "trainer_state.json"), state);
  }
  return folder;
}

async function listed(...sources) {
  const reporter = recordNotices();
  const series = await listSeries(sources, { reporter });
  return { ...series, order: series.checkpoints.map(({ name, step }) => `${name} ${step}`), notices: reporter.notices };
}

describe("steps", () => {
  it("come from names of many kinds, in numeric order", async () => {
    const steps = {
      "000030": 30,
      model_v2_global_step40: 40,
      iter_0000050: 50,
      "checkpoint-900": 900,
      "checkpoint-1000": 1000,
      "stage1-step2000-tokens5B": 2000,
      "tiny-1.1B-step-2.5K-105b": 2500,
    };
    const folder = run(Object.fromEntries(Object.keys(steps).map((name) => [name, null])));
    const order = Object.entries(steps).map((pair) => pair.join(" "));
    expect(await listed(folder)).toMatchObject({ order, notices: [], unfinished: [] });
  });

  it("come from trainer_state.json first", async () => {
    const { order, notices } = await listed(run({ "checkpoint-1": { global_step: 70 }, early: { global_step: 5 } }));
    expect(order).toEqual(["early 5", "checkpoint-1 70"]);
    expect(notices).toEqual([expect.stringContaining("checkpoint-1 is taken as step 70")]);
  });

  it("follow the given order when they are unknown", async () => {
    const folder = run({ "b/model": null, "a/model": null, step7: null });
    const [b, a, known] = ["b/model", "a/model", "step7"].map((name) => join(folder, name));
    expect(await listed(b, known, a)).toMatchObject({
      order: [`${b} 1`, "step7 2", `${a} 3`],
      notices: [expect.stringContaining("numbered from 1")],
    });
    expect((await listed(run({ v10: null, v9: null }))).order).toEqual(["v9 1", "v10 2"]);
  });

  it.each([
    [{ "checkpoint-5": null, step5: null }, /checkpoint-5 and .*step5 are both step 5/],
    [{ "checkpoint-5": null, merged: null }, /No step is known for .*merged/],
    [{ "stage1-step900": null, "stage2-step100": null }, /one stage at a time/],
  ])("that are ambiguous are refused: %j", async (states, message) => {
    await expectRefusal(listSeries([run(states)]), message);
  });
});

describe("a Trainer's output folder", () => {
  it.each([
    ["the last step", { global_step: 20 }, {}, [10, 20], /final copy of checkpoint-20/],
    ["a later step", { global_step: 25 }, {}, [10, 20, 25], undefined],
    ["a later step, perhaps the best", { global_step: 25, best_model_checkpoint: "x" }, {}, [10, 20], /any step/],
    ["no step", null, { max_steps: 20 }, [10, 20], /left out/],
    ["no step, in a longer run", null, { max_steps: 25 }, [10, 20, 25], /taken as step 25/],
    [
      "no step, perhaps the best",
      null,
      { max_steps: 25, best_model_checkpoint: "checkpoint-10" },
      [10, 20],
      /left out/,
    ],
  ])("with a final model of %s", async (_, final, last, steps, notice) => {
    for (const place of [".", "final_model"]) {
      const folder = run({ [place]: final, "checkpoint-10": null, "checkpoint-20": { global_step: 20, ...last } });
      const { checkpoints, notices } = await listed(folder);
      expect(checkpoints.map(({ step }) => step)).toEqual(steps);
      expect(checkpoints[1].name).toBe("checkpoint-20");
      expect(notices).toEqual(notice ? [expect.stringMatching(notice)] : []);
    }
  });

  it("has hidden folders, logs, links and the parts of a checkpoint passed over", async () => {
    const folder = run({ "checkpoint-10": null, ".checkpoint-20.partial": null, "checkpoint-10/variant": null });
    mkdirSync(join(folder, "runs"));
    mkdirSync(join(folder, "checkpoint-10/global_step10"));
    symlinkSync("checkpoint-10", join(folder, "best"));
    symlinkSync("checkpoint-10", join(folder, "latest"));
    const expected = { order: ["checkpoint-10 10"], unfinished: [], notices: [] };
    expect(await listed(folder)).toMatchObject(expected);
    expect(await listed(join(folder, "checkpoint-10"), folder)).toMatchObject(expected);
  });

  it("has checkpoints that are still being written set apart", async () => {
    const folder = run({ step1: null, step2: null, step3: null, step4: '{"global_st' });
    writeFile(join(folder, "step2/config.json"), "");
    truncateSync(join(folder, "step3/model.safetensors"), 1500);
    rmSync(join(copyOfLayout("sharded", join(folder, "step5")), "model-00002-of-00002.safetensors"));
    mkdirSync(join(folder, "step6"));
    const reasons = [/config.json/, /cut short/, /not valid JSON/, /00002.safetensors is missing/, /no weights/];
    expect(await listed(folder)).toMatchObject({
      order: ["step1 1"],
      unfinished: reasons.map((reason, index) => ({ name: `step${index + 2}`, reason: expect.stringMatching(reason) })),
    });
  });

  it.each([
    [
      ["ba1000", "ba500"],
      ["ba500 500", "ba1000 1000"],
    ],
    [
      ["1B", "500M"],
      ["500M 500000000", "1B 1000000000"],
    ],
  ])("may name its steps as in %j", async (names, order) => {
    expect((await listed(run(Object.fromEntries(names.map((name) => [name, null]))))).order).toEqual(order);
  });

  it("keeps the extremes of a very long log, and little else", async () => {
    const log_history = Array.from({ length: 100_000 }, (_, step) => ({
      step,
      loss: 2,
      grad_norm: step === 777 ? 90 : 1,
    }));
    const { log } = await readTrainerState(join(run({ last: { log_history, global_step: 100_000 } }), "last"));
    expect(log.length).toBeLessThanOrEqual(8192);
    expect(log.find(({ step }) => step === 777).gradientNorm).toBe(90);
  });

  it("may be empty, or hold adapters", async () => {
    const folder = scratchFolder();
    expect(await listSeries([folder])).toEqual({ checkpoints: [], unfinished: [] });
    copyOfLayout("adapters/lora", join(folder, "checkpoint-3"));
    expect((await listed(folder)).order).toEqual(["checkpoint-3 3"]);
  });

  it("gives the training log, without evaluations or the summary", async () => {
    const state = `{"global_step": 2, "log_history": [
      {"step": 1, "loss": 3.5, "learning_rate": 1e-4, "grad_norm": NaN}, {"step": 1, "eval_loss": 9},
      {"step": 2, "loss": 3.25, "grad_norm": 0.5}, {"step": 2, "train_loss": 3.4}]}`;
    expect((await listed(run({ "checkpoint-2": state }))).checkpoints[0].log).toEqual([
      { step: 1, loss: 3.5, learningRate: 1e-4, gradientNorm: null },
      { step: 2, loss: 3.25, learningRate: null, gradientNorm: 0.5 },
    ]);
  });
});

describe("the Hub", () => {
  it("gives single revisions and patterns", async () => {
    const { checkpoints } = await listed("org/tiny@step*00", "org/tiny@step0");
    expect(checkpoints).toEqual(
      [0, 900, 1000].map((step) => ({ source: `org/tiny@step${step}`, name: `org/tiny@step${step}`, step, log: [] })),
    );
    await expectRefusal(listSeries(["org/tiny@ste.*"]), /No revision of org\/tiny matches ste\.\*.*step900/);
  });

  it("lists a revision without weights as unfinished", async () => {
    const { checkpoints, unfinished } = await listed("org/tiny@step*");
    expect(checkpoints).toHaveLength(3);
    expect(unfinished).toMatchObject([{ name: "org/tiny@stepX", reason: "org/tiny@stepX lacks the weights." }]);
  });

  it("names the snapshots of its cache by their refs", async () => {
    const commits = { step1000: "a", step900: "b", main: "a" };
    const snapshots = ["a", "b", "1"].map((digit) => [`models--org--tiny/snapshots/${digit.repeat(40)}`, null]);
    const repo = join(run(Object.fromEntries(snapshots)), "models--org--tiny");
    for (const [ref, digit] of Object.entries(commits)) writeFile(join(repo, "refs", ref), digit.repeat(40));
    for (const source of [repo, join(repo, "snapshots")]) {
      expect(await listed(source)).toMatchObject({
        order: ["org/tiny@step900 900", "org/tiny@step1000 1000"],
        notices: [expect.stringContaining("org/tiny@1111111 records no step")],
      });
    }
  });
});

it("tells of a source that adds no checkpoint", async () => {
  const { notices } = await listed(run({ "checkpoint-1": null }), run({ "deeper/checkpoint-2": null }));
  expect(notices).toEqual([expect.stringContaining("holds no checkpoint")]);
});
