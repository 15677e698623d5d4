// Studies of several new languages, of none in parallel, and of the user's own variants.

import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { summarise } from "../../src/commands/study/page/write.js";
import { check, evaluate, readResults, study } from "../../src/index.js";
import { renderText } from "../../src/report/text.js";
import { BASE, expectClose, FINAL, PARALLEL, TEXT } from "../fixtures.js";
import { scratchFolder } from "../scratch.js";
import { tinyStudy } from "./studies.js";

/** A third language: each line of a file with its words in reverse order, and a word of its own. */
function welsh(source) {
  const file = join(scratchFolder(), "cym.txt");
  const lines = readFileSync(source, "utf8").trimEnd().split("\n");
  writeFileSync(file, lines.map((line) => `${line.split(" ").reverse().join(" ")} hefyd`).join("\n"));
  return file;
}

const small = (changes) => tinyStudy({ checkpoints: [FINAL], tasks: [], lossBytes: 1000, ...changes });

describe("two targets", async () => {
  const sides = { gle: PARALLEL[1], cym: welsh(PARALLEL[0]) };
  const text = { ...TEXT, cym: welsh(TEXT.eng) };
  const settings = small({ parallel: [PARALLEL[0], sides.gle, sides.cym], text, attributionBytes: 300 });
  const { results, reportPath } = await study(settings);

  test.each(["gle", "cym"])("%s has the hub, the retrieval and the neurons of a study of it alone", async (target) => {
    const alone = (await study(small({ parallel: [PARALLEL[0], sides[target]], text, target }))).results;
    const own = [results, ...results.otherTargets].find(({ targetLanguage }) => targetLanguage === target);
    expect(own.hub.hub).toEqual(alone.hub.hub);
    expect(own.checkpoints.at(-1).retrieval).toEqual(alone.checkpoints[0].retrieval);
    expect(own.neurons.neurons).toEqual(alone.neurons.neurons);
    const hubSwap = (of) => of.checkpoints.at(-1).swaps.find(({ variant }) => variant === "hub");
    expect(hubSwap(own).draws).toEqual(hubSwap(alone).draws);
    expectClose(hubSwap(own).scores[`loss:${target}`].value, hubSwap(alone).scores[`loss:${target}`].value, 1e-5);
  });

  test("every swap is scored in every language, and the page names them all", async () => {
    for (const { scores } of results.checkpoints[0].swaps)
      expect(Object.keys(scores).sort()).toEqual(results.outcomes.map(({ id }) => id).sort());
    expect(results.outcomes.filter(({ kind }) => kind === "retrieval")).toHaveLength(2);
    expect(readFileSync(reportPath, "utf8")).toContain("Irish and Welsh");
    expect(renderText(summarise(await readResults(settings.out)))).toMatch(/Irish loss.*Welsh loss.*English loss/s);
  });
});

test("more sides than texts are refused, also where the only text is English", async () => {
  const settings = small({ parallel: [...PARALLEL, welsh(PARALLEL[0])], text: { eng: TEXT.eng } });
  await expect(check(settings)).rejects.toThrow("--parallel has 2 sides after the source language's");
});

test("without parallel text, what needs it is left out with a word", async () => {
  const { results, reportPath } = await study(small({ parallel: undefined, controls: "full", attributionBytes: 300 }));
  expect(results.outcomes.map(({ id }) => id)).toEqual(["loss:eng", "loss:gle"]);
  expect(results.checkpoints[0].gains["loss:gle"].high).toBeLessThan(0);
  expect(results.checkpoints[0].swaps.map(({ variant }) => variant)).not.toContain("hub");
  const page = readFileSync(reportPath, "utf8");
  expect(page).toContain("--parallel");
  expect(page.slice(0, page.lastIndexOf("<script>")).replace(/"data:[^"]*"/g, "")).not.toMatch(
    /NaN|undefined|Infinity/,
  );
});

test("a variant is scored as eval scores its selector", async () => {
  const variants = { "my layers": "attention@0-1", halfway: "all:0.5" };
  const { results } = await study(small({ variants }));
  for (const [name, take] of Object.entries(variants)) {
    const { scores } = results.checkpoints[0].swaps.find((swap) => swap.name === name);
    const alone = await evaluate({
      model: FINAL,
      base: BASE,
      take,
      text: TEXT,
      lossBytes: 1000,
      window: 32,
      threads: 1,
    });
    expectClose(scores["loss:gle"].value, alone.loss.gle.value, 1e-5);
  }
  await expect(check(small({ variants: { mine: "attention@99" } }))).rejects.toThrow("there is no layer 99");
  await expect(check(small({ variants: { hub: "ffn" } }))).rejects.toThrow(/another name/);
});
