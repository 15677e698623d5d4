import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { compare, study } from "../../src/index.js";
import { mean, sum } from "../../src/support/lists.js";
import { Random } from "../../src/support/random.js";
import { BASE, data, expectClose, FINAL, PARALLEL, readJson, reference } from "../fixtures.js";
import { scratchFolder } from "../scratch.js";
import { editedModel, FEW, tinyStudy } from "./studies.js";

const STEPS = [4, 8, 12];
const byStep = (table) => STEPS.map((step) => table[`checkpoint-${step}`]);

describe("a whole study with full controls", async () => {
  const whole = { pairs: undefined, tokens: undefined, controls: "full", splitHalf: false, ffnLayers: "1,4" };
  const settings = tinyStudy({ ...whole, tasks: [{ task: `sib200:${data("sib200")}`, shots: 3 }] });
  const { results, reportPath } = await study(settings);
  const final = results.checkpoints[2];
  const swapOf = (variant) => final.swaps.find((swap) => swap.variant === variant);

  test("scores the base and each checkpoint as the peers do", () => {
    expect(results.checkpoints.map(({ step }) => step)).toEqual(STEPS);
    const models = [results.base, ...results.checkpoints];
    const expected = (table) => [table.base, ...byStep(table)];
    expectClose(
      models.map((own) => own.retrieval.accuracy),
      expected(reference.retrieval).map((own) => own.accuracy),
      1e-6,
    );
    expectClose(
      models.map((own) => own.scores.sib200.value),
      expected(reference.tasks.sib200.results).map((own) => own.acc),
      1e-6,
    );
    expect(results.hub.hub).toEqual(reference.hub);
  });

  test("swaps the parts that the method names", () => {
    const takes = (variant) =>
      final.swaps.filter((swap) => swap.variant === variant).flatMap((swap) => swap.draws.map(({ take }) => take));
    expect(
      ["hub", "attention", "ffn", "interface", "ffn-interface", "attention-hub", "ffn-hub"].flatMap(takes),
    ).toEqual(["layers@0-1", "attention@2-5", "ffn@1,4", "layers@2-5", "ffn@2-5", "attention@0-1", "ffn@0-1"]);
    expect(takes("window")).toEqual(["0-1", "1-2", "2-3", "3-4", "4-5"].map((layers) => `layers@${layers}`));
    const draws = results.checkpoints.map(({ swaps }) => swaps.find((swap) => swap.variant === "random").draws);
    expect(draws[0].map(({ layers }) => layers.length)).toEqual([2, 2]);
    expect(draws).toEqual([draws[0], draws[0], draws[0]]);
    expect(results.checkpoints[0].swaps.map((swap) => swap.variant)).toEqual(["hub", "random", "attention", "ffn"]);

    const fromThree = final.swaps.find((swap) => swap.variant === "boundary" && swap.draws[0].layers[0] === 3);
    expectClose(fromThree.scores.retrieval.value, mean(reference.hybrids["layers@3-5"].retrieval.accuracy), 1e-6);
    expectClose(swapOf("ffn").scores.retrieval.value, mean(reference.hybrids["ffn@1,4"].retrieval.accuracy), 1e-6);
  });

  test("tracks the neurons and the drift through every checkpoint", () => {
    const { byLanguage, activation, gateDrift, routing } = reference.neurons;
    expect(results.neurons.neurons).toEqual(byLanguage);
    const tracked = results.checkpoints.map(({ neurons }) => neurons);
    expectClose(
      tracked.map((own) => own.activationChange),
      byStep(activation).map((value) => value - activation.base),
      1e-5,
    );
    expectClose(
      tracked.map((own) => own.gateDrift),
      byStep(gateDrift).map((own) => own.meanAbs),
      1e-6,
    );
    for (const [key, windows] of Object.entries(routing)) {
      expectClose(results.neurons.routing.means[key.replace("Weights", "Gate")], mean(windows), 1e-5);
    }
    for (const group of ["attention", "ffn", "hub", "interface", "interfaceAttention"]) {
      const weighted = results.checkpoints.map(({ drift }) => drift.groups[group].weighted);
      expectClose(
        weighted,
        byStep(reference.drift).map((own) => own[group].weighted),
        1e-6,
      );
    }
    expect(results.training.log).toHaveLength(12);
  });

  test("writes its results, the report, and tables that compare reads", async () => {
    expect(readJson(settings.out, "results.json")).toEqual(JSON.parse(JSON.stringify(results)));
    expect(existsSync(reportPath)).toBe(true);
    const changes = ["retrieval", "sib200"].map((id) => swapOf("hub").scores[id].relativeChange);
    const comparison = await compare([settings.out], { out: join(scratchFolder(), "comparison") });
    const { finalChange, scores, gain, forgetting } = comparison.runs.tiny;
    expectClose(finalChange.hub, sum(changes) / 2, 1e-3);
    expectClose([gain, forgetting], [-final.gains["loss:gle"].value, final.gains["loss:eng"].value], 1e-9);
    expectClose(
      [scores.sib200.base, scores.sib200.final],
      [results.base, final].map((own) => own.scores.sib200.value),
      1e-9,
    );
    expect(readFileSync(comparison.reportPath, "utf8")).toContain('id="figure-gain-against-forgetting"');
  });
});

describe("planted cases", () => {
  test("a change confined to two layers is located", async () => {
    const random = new Random(1);
    // The base is the trained checkpoint with the attention of layers 1 and 2 spoiled, so "training" mended just those.
    const base = await editedModel(FINAL, (name, values) => {
      if (/^layers\.[12]\.self_attn/.test(name))
        return { values: values.map((value) => value + 0.3 * random.normal()) };
    });
    const { results } = await study(
      tinyStudy({ base, checkpoints: [FINAL], controls: "full", lossBytes: 2000, tasks: [] }),
    );
    const [{ drift, swaps, gains }] = results.checkpoints;
    const moved = drift.matrices.filter((matrix) => matrix.meanAbs > 0);
    expect(new Set(moved.map(({ layer, component }) => `${component}@${layer}`))).toEqual(
      new Set(["attention@1", "attention@2"]),
    );
    expect(gains["loss:gle"].high).toBeLessThan(0);
    const sweep = swaps.filter((swap) => swap.variant === "boundary").map((swap) => swap.scores["loss:gle"]);
    expect(sweep.map(({ status }) => status)).toEqual([
      "harmed",
      "harmed",
      "harmed",
      "preserved",
      "preserved",
      "preserved",
    ]);
    expectClose([sweep[0].gainRetained.value, sweep[3].gainRetained.value], [0, 1], 1e-6);
  });

  test("mismatched pairs give no hub, where true pairs of near copies are found", async () => {
    const lines = readFileSync(PARALLEL[0], "utf8").trimEnd().split("\n");
    const studyOf = async (others) => {
      const file = join(scratchFolder(), "gle.txt");
      writeFileSync(file, others.map((line) => `${line} agus`).join("\n"));
      return (
        await study(
          tinyStudy({ ...FEW, checkpoints: [FINAL], parallel: [PARALLEL[0], file], pairs: undefined, tasks: [] }),
        )
      ).results;
    };
    expect((await studyOf(lines)).checkpoints[0].scores.retrieval.value).toBeGreaterThan(0.9);
    const mismatched = await studyOf([...lines.slice(7), ...lines.slice(0, 7)]);
    expect(mismatched.hub.hubFound).toBe(false);
    expect(mismatched.verdicts[0].explanation).toMatch(/No hub was found/);
  });

  test("a checkpoint equal to its base gives no verdict and no NaN", async () => {
    const settings = tinyStudy({ checkpoints: [BASE], controls: "full" });
    const { results, reportPath } = await study(settings);
    expect(results.verdicts).toEqual([]);
    JSON.stringify(results, (_key, value) => {
      if (typeof value === "number") expect(Number.isFinite(value)).toBe(true);
      return value;
    });
    expect(readFileSync(reportPath, "utf8")).not.toMatch(/\bNaN\b/);
  });
});

test("without text or tasks, the parallel sentences serve for neurons and loss", async () => {
  const { results } = await study(tinyStudy({ checkpoints: [FINAL], text: undefined, tasks: undefined }));
  expect(results.outcomes.map(({ id }) => id)).toEqual(["retrieval", "loss:eng", "loss:gle"]);
  expect(results.targetLanguage).toBe("gle");
  expect(results.notices.join()).toMatch(/No --text was given/);
});

test("another seed draws other swaps and other items", async () => {
  const drawn = async (seed) => {
    const { results } = await study(tinyStudy({ ...FEW, checkpoints: [FINAL], seed, draws: 3, pairs: undefined }));
    const { draws } = results.checkpoints[0].swaps.find((swap) => swap.variant === "random");
    return { takes: draws.map(({ take }) => take), items: results.tasks[0].items.map(({ text }) => text) };
  };
  const [first, second] = [await drawn(0), await drawn(1)];
  expect(second.takes.slice(0, 2)).not.toEqual(first.takes.slice(1));
  expect(second.items).not.toEqual(first.items);
});
