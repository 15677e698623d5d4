import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { fitBudget, saveChoice } from "../../src/commands/study/input/budget.js";
import { lengthWarning } from "../../src/commands/study/input/check.js";
import { secondsIn, studySchema } from "../../src/commands/study/input/settings.js";
import { check, study } from "../../src/index.js";
import { scratchFolder } from "../scratch.js";
import { FEW, tinyStudy } from "./studies.js";

describe("choosing sizes", () => {
  const given = () => studySchema.parse({ base: "a", checkpoints: "b", parallel: ["c", "d"], out: scratchFolder() });
  const machine =
    (slowness) =>
    async ({ lossBytes, pairs = 1000 }) => {
      const seconds = slowness * (lossBytes / 10 + pairs);
      return { seconds, firstReportSeconds: seconds / 4 };
    };

  test("reads times as people write them", () => {
    expect(["20m", "1h30m", "90s", "1.5h", "10min"].map(secondsIn)).toEqual([1200, 5400, 90, 5400, 600]);
  });

  test("each choice fits, and a longer budget never takes less", async () => {
    const settings = given();
    let last = { lossBytes: 0, pairs: 0 };
    for (const seconds of [150, 300, 600, 1200]) {
      const { sizes } = await fitBudget(settings, seconds, machine(1));
      expect((await machine(1)(sizes)).seconds).toBeLessThan(seconds);
      expect(sizes.lossBytes).toBeGreaterThan(last.lossBytes);
      expect(sizes.pairs).toBeGreaterThanOrEqual(last.pairs);
      last = sizes;
    }
    expect((await fitBudget(settings, 1e6, machine(1))).sizes).toEqual({});
    await expect(fitBudget(settings, 60, machine(1))).rejects.toThrow("--budget of about 3m");
  });

  test("a run that starts again keeps its samples, though the machine is slower", async () => {
    const settings = given();
    const first = await fitBudget(settings, 600, machine(1));
    expect((await fitBudget(settings, 600, machine(3))).rung).toBeLessThan(first.rung);
    await saveChoice(settings.out, first);
    expect(await fitBudget(settings, 600, machine(3))).toEqual(first);
  });
});

test("a budgeted study shows the base and the final checkpoint first, and ends as any other", async () => {
  const settings = tinyStudy({ ...FEW, skip: [4], budget: "100h" });
  const pages = [];
  const onEarlyReport = (path) => {
    pages.push(readFileSync(path, "utf8"));
    expect(existsSync(join(settings.out, "results.json"))).toBe(false);
  };
  const { results, reportPath } = await study(settings, { onEarlyReport });
  expect(pages[0]).toMatch(/Still being measured.*Irish loss/s);
  expect(pages[0]).toContain("The verdicts wait for the swaps");
  expect(readFileSync(reportPath, "utf8")).not.toContain("Still being measured");
  expect(results.notices).toContain("The whole study fits the budget of 100h.");
  const plain = (await study(tinyStudy({ ...FEW, skip: [4] }))).results;
  expect(results.verdicts.map(({ verdict }) => verdict)).toEqual(plain.verdicts.map(({ verdict }) => verdict));

  expect((await study(settings)).computed).toBe(0);
});

test("a study of over an hour says which flags shorten it", async () => {
  const found = await check(tinyStudy());
  const taking = (seconds) => lengthWarning({ ...found, estimate: { ...found.estimate, seconds } });
  expect(taking(3000)).toBeNull();
  expect(taking(4000)).toContain("--budget");
});
