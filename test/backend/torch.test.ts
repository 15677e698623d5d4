// What is particular to the torch backend. Its arithmetic is held to the references in the tests that run on both.
import { spawnSync } from "node:child_process";
import { appendFileSync, chmodSync, cpSync, existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { afterEach, describe, expect, test, vi } from "vitest";
import { OnnxBackend } from "../../src/backend/onnx/backend.js";
import { enginesFor, withBackend } from "../../src/backend/open.js";
import { Worker } from "../../src/backend/torch/worker.js";
import { studySchema } from "../../src/commands/study/input/settings.js";
import { StudyRun } from "../../src/commands/study/run.js";
import { doctor, drift, evaluate, readRecipe, retrieve, study, train } from "../../src/index.js";
import { lossMeasurement } from "../../src/measure/loss.js";
import { measureOne } from "../../src/measure/measurement.js";
import { taskMeasurement } from "../../src/measure/tasks.js";
import { hybridOf } from "../../src/model/hybrid.js";
import { openModel, parameterCount } from "../../src/model/model.js";
import { select } from "../../src/model/selector.js";
import { product, sum } from "../../src/support/lists.js";
import { silentReporter } from "../../src/support/reporter.js";
import { loadTask } from "../../src/tasks/load.js";
import { expectRefusal } from "../checkpoint/layouts.js";
import { run, start } from "../cli/command.js";
import { BASE, data, expectClose, FINAL, FIXTURES, measureAll, PARALLEL, readJson } from "../fixtures.js";
import { scratchFolder } from "../scratch.js";
import { RUNS_SLOW } from "../slow.js";
import { storedFiles, tinyStudy } from "../study/studies.js";
import { tinyRecipe } from "../train/runs.js";

const TORCH = { engine: "torch", threads: 1 };
const LOSS = lossMeasurement(["Tá an aimsir go breá inniu, buíochas le Dia.", "Tá an aimsir go dona."]);
const RETRIEVE = ["retrieve", FINAL, "--parallel", ...PARALLEL, "--threads", 1];
const [base, model] = [await openModel(BASE), await openModel(FINAL)];

const childrenOf = (pid) =>
  spawnSync("pgrep", ["-P", String(pid), "-f", "worker.py"], { encoding: "utf8" })
    .stdout.split("\n")
    .filter(Boolean)
    .map(Number);
const isRunning = (pid) =>
  /^[^Z]/.test(spawnSync("ps", ["-o", "stat=", "-p", String(pid)], { encoding: "utf8" }).stdout.trim());
async function until(holds) {
  while (!holds()) await sleep(20);
}
function fakePython(script) {
  const path = join(scratchFolder(), "python");
  writeFileSync(path, `#!/bin/sh\n${script}\n`);
  chmodSync(path, 0o755);
  return path;
}

afterEach(() => vi.restoreAllMocks());

test("settings choose their engines, or are refused", () => {
  const all = [
    {},
    { precision: "bfloat16" },
    { device: "cuda" },
    { device: "cuda:1" },
    { device: "mps" },
    { device: "webgpu" },
  ];
  expect(all.map((own) => enginesFor(own).join())).toEqual(["onnx,torch", "torch", "torch", "torch", "torch", "onnx"]);
  expect(() => enginesFor({ engine: "onnx", precision: "bfloat16" })).toThrow(
    /onnx engine has no --precision bfloat16/,
  );
  expect(() => enginesFor({ engine: "onnx", device: "cuda" })).toThrow(/no --device cuda. Leave out --engine/);
  expect(() => enginesFor({ engine: "torch", device: "webgpu" })).toThrow(/torch engine has no --device webgpu/);
});

test.each([
  ["is missing", () => join(scratchFolder(), "none"), /none was not found.*pip install/],
  [
    "lacks PyTorch",
    () => fakePython("echo \"No module named 'torch'\" >&2; exit 1"),
    /No module named 'torch'.*pip install/,
  ],
])(
  "a Python that %s gives the cause and the way out, and the default engine needs none",
  async (_, python, message) => {
    vi.stubEnv("CPTSCOPE_PYTHON", python());
    const settings = { model: FINAL, parallel: PARALLEL, pairs: 4, threads: 1 };
    for (const choice of [{ engine: "torch" }, { device: "cuda" }])
      await expectRefusal(retrieve({ ...settings, ...choice }), message);
    expect((await retrieve(settings)).accuracy).toBeGreaterThan(0);
    vi.unstubAllEnvs();
  },
);

test("without Python, the doctor passes the default engine", async () => {
  const env = { CPTSCOPE_PYTHON: join(scratchFolder(), "none") };
  const { code, stdout } = await run(["doctor", "--device", "cpu", "--threads", 1, "--json"], { env });
  expect([code, JSON.parse(stdout).trials.map(({ status }) => status)]).toEqual([0, ["ok", "unavailable"]]);
});

test("a backend whose layer differs from the CPU's stops the run before anything is stored", async () => {
  const honest = OnnxBackend.prototype.run;
  vi.spyOn(OnnxBackend.prototype, "run").mockImplementation(function (program, inputs, into) {
    const crossed = this.isReference || !inputs.cos ? inputs : { ...inputs, cos: inputs.sin, sin: inputs.cos };
    return honest.call(this, program, crossed, into);
  });
  const settings = tinyStudy({ precision: "float16" });
  await expect(study(settings)).rejects.toThrow(
    /in float16, the first layer of checkpoint-12 gives values that differ/,
  );
  expect(existsSync(settings.out)).toBe(false);
  await expect(
    evaluate({ model: FINAL, task: `choices:${data("choices.jsonl")}`, precision: "float16" }),
  ).rejects.toThrow(/differ from the CPU's/);
  expect(await doctor({ engine: "onnx", device: "cpu", precision: "float16", threads: 1 })).toMatchObject({
    ok: false,
    trials: [{ status: "differs" }],
  });
});

describe.runIf(RUNS_SLOW)("with PyTorch", () => {
  test("a whole study equals that of onnx, and leaves no buffer and no process", async () => {
    const given = tinyStudy({ checkpoints: [FINAL], controls: "full", attributionBytes: 100 });
    const figuresOf = ({
      checkpoints: [{ swaps, retrieval, drift: moved, neurons }],
      neurons: { routing },
      attribution,
    }) => [
      Object.values(attribution.languages.gle.tensors),
      swaps.map(({ scores }) => Object.values(scores).map(({ value }) => value)),
      Object.values(retrieval.views),
      [moved.groups.ffn.weighted, neurons.activationChange, routing.total.value],
    ];
    const settings = studySchema.parse({ ...given, ...TORCH, out: join(scratchFolder(), "study") });
    const results = await StudyRun.with(settings, silentReporter, async (own) => {
      await own.measure();
      const { backend } = own.measurer;
      const task = { ...(await loadTask(`irishqa:${data("irishqa")}`, { shots: 1 })), maxTokens: 3 };
      await measureOne(taskMeasurement(task), model, { backend });
      expect((await backend.usage()).buffers).toBe(0);
      expect(childrenOf(process.pid)).toHaveLength(1);
      return own.results();
    });
    expect(childrenOf(process.pid)).toEqual([]);
    expectClose(figuresOf(results), figuresOf((await study(given)).results), 1e-4);
  });

  test("weights are sent once while they fit, and stream through where they do not", async () => {
    const models = [
      model,
      ...["ffn@4", "layers@0-2"].map((take) => hybridOf(base, model, select(model.architecture, take))),
    ];
    const expected = (await measureAll(LOSS, models, { backend: new OnnxBackend({ threads: 1 }) })).map(
      ({ nats }) => nats,
    );
    const distinct = parameterCount({
      tensors: new Map(models.flatMap(({ tensors }) => [...tensors.values()]).map((tensor) => [tensor, tensor])),
    });
    const send = vi.spyOn(Worker.prototype, "send");
    const sentWithin = (weightBytes) =>
      withBackend({ ...TORCH, deviceMemory: 2 ** 32 }, silentReporter, async (backend) => {
        vi.spyOn(backend, "weightsRoom").mockReturnValue(weightBytes);
        send.mockClear();
        for (const chunkRows of [1, undefined]) {
          expectClose(
            (await measureAll(LOSS, models, { backend, chunkRows })).map(({ nats }) => nats),
            expected,
            1e-3,
          );
        }
        const loads = send.mock.calls.flatMap(([header]) => (header.action === "load" ? product(header.shape) : []));
        const { buffers } = await backend.usage();
        return {
          buffers,
          sent: sum(loads),
          held: sum(backend.kept.all.map(({ bytes }) => bytes)),
        };
      });
    expect(await sentWithin(2 ** 30)).toMatchObject({ buffers: 0, sent: distinct });
    const small = await sentWithin(100_000);
    expect(small.sent).toBeGreaterThan(2 * distinct);
    expect(small.held).toBeLessThanOrEqual(100_000);
  });

  test("bfloat16 rounds a little and says so, but leaves drift exact", async () => {
    const settings = { model: FINAL, task: `sib200:${data("sib200")}`, shots: 1, limit: 3, threads: 1 };
    const [full, half] = [await evaluate(settings), await evaluate({ ...settings, precision: "bfloat16" })];
    const scores = ({ items }) => items.map((item) => item.logLikelihoods);
    expectClose(scores(half), scores(full), 0.2);
    expect(() => expectClose(scores(half), scores(full), 1e-3)).toThrow();
    expect(half.notices.join()).toMatch(/products ran in bfloat16/);
    const moved = await Promise.all(
      [{}, { precision: "bfloat16" }].map((own) => drift({ base: BASE, model: FINAL, ...own })),
    );
    expectClose(moved[1].ffn, moved[0].ffn, 1e-8);
  });

  test("training in bfloat16 follows float32, and does not resume a run of another precision", async () => {
    const recipe = tinyRecipe({ steps: 4, precision: "bfloat16" });
    const [half, full] = [await train(recipe), await train(tinyRecipe({ steps: 4 }))];
    expectClose(
      half.steps.map(({ loss }) => loss),
      full.steps.map(({ loss }) => loss),
      0.02,
    );
    expect(half.steps[3].loss).not.toBe(full.steps[3].loss);
    await expect(train({ ...recipe, precision: undefined })).rejects.toThrow(
      /precision was bfloat16 and is now float32/,
    );
  });

  test("a run that the first release saved goes on", async () => {
    const [folder, out] = [join(FIXTURES, "releases/v1"), scratchFolder()];
    cpSync(join(folder, "run"), out, { recursive: true });
    const { resumedFrom, steps } = await train(
      await readRecipe(join(folder, "recipe.yaml"), { out, engine: "torch", health: false }),
    );
    expect(resumedFrom).toBe(2);
    expectClose(
      steps.map(({ loss }) => loss),
      readJson(folder, "unbroken-steps.json").map(({ loss }) => loss),
      1e-4,
    );
  });

  test("a worker that dies loses no stored result", async () => {
    const settings = tinyStudy({ checkpoints: [FINAL], ...TORCH });
    const dying = study(settings).catch((error) => error);
    await until(() => existsSync(join(settings.out, "store")) && storedFiles(settings.out).length > 3);
    process.kill(childrenOf(process.pid)[0], "SIGKILL");
    expect(await dying).toMatchObject({
      name: "InputError",
      message: expect.stringMatching(/ended early \(SIGKILL.*lower --memory/),
    });
    const stored = storedFiles(settings.out).length;
    expect((await study({ ...settings, engine: "onnx" })).reused).toBe(stored);
  });

  test.each([
    [
      "a lack of memory",
      (backend) => backend.read(backend.zeros([2 ** 24, 2 ** 24])),
      /ran out of memory.*Lower --device-memory/,
    ],
    [
      "a file that changes",
      async (backend) => {
        const folder = scratchFolder();
        cpSync(FINAL, folder, { recursive: true });
        const opened = await openModel(folder);
        appendFileSync(join(folder, "model.safetensors"), " ");
        return backend.read(await backend.load(opened.tensors.get("norm.weight")));
      },
      /model\.safetensors was changed/,
    ],
  ])("%s is named, and the worker ends", async (_, work, message) => {
    await expect(withBackend(TORCH, silentReporter, work)).rejects.toMatchObject({
      name: "InputError",
      message: expect.stringMatching(message),
    });
    expect(childrenOf(process.pid)).toEqual([]);
  });

  test.each(["SIGKILL", "SIGINT"])("no worker outlives a command that gets %s", async (signal) => {
    const out = join(scratchFolder(), "study");
    const { child, ended } = start([
      "study",
      "--no-health",
      "--base",
      BASE,
      "--checkpoints",
      FINAL,
      "--parallel",
      ...PARALLEL,
      "--engine",
      "torch",
      "--threads",
      1,
      "--out",
      out,
    ]);
    await until(() => existsSync(out));
    const [worker] = childrenOf(child.pid);
    expect(isRunning(worker)).toBe(true);
    child.kill(signal);
    await ended;
    await until(() => !isRunning(worker));
  });

  test("a device that PyTorch does not see is named", async () => {
    const { code, stderr } = await run([...RETRIEVE, "--device", "cuda:99"]);
    expect([code, stderr]).toEqual([2, expect.stringMatching(/it sees cpu.*and not cuda:99/)]);
  });

  test("the doctor gives each way's error and speed", async () => {
    const { ok, installed, trials } = await doctor({ device: "cpu", threads: 1 });
    expect([ok, installed.torch]).toEqual([true, expect.stringMatching(/^2\./)]);
    expect(trials.map(({ engine, precision, status }) => `${engine} ${precision} ${status}`)).toEqual([
      "onnx float32 ok",
      "torch float32 ok",
      "torch bfloat16 ok",
    ]);
    expect(trials[1].error).toBeLessThan(1e-5);
    expect(trials[2].gradientError).toBeGreaterThan(1e-4);
    for (const { flopsPerSecond } of trials) expect(flopsPerSecond).toBeGreaterThan(0);
  });
});
