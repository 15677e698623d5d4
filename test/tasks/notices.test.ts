import { expect, test } from "vitest";
import { retrievalNotices, taskNotices } from "../../src/measure/notices.js";

test("a model that leaves over a quarter of its answers empty is named", () => {
  const noticesOn = (...answers) => {
    const items = answers.map((generated) => ({ generated, correct: false }));
    return taskNotices("translation", [["tiny", { kind: "generation", items, truncated: 0 }]]);
  };
  expect(noticesOn("", "bat", "bi", "hiru")).toEqual([]);
  expect(noticesOn("", " ", "bi", "hiru")).toEqual([
    expect.stringContaining("tiny wrote nothing for 2 of 4 items of translation"),
  ]);
});

test("a notice on prompts names the models only where they differ", () => {
  const noticesOn = (...counts) =>
    taskNotices(
      "topics",
      counts.map((truncated, index) => ["abc"[index], { kind: "choice", items: [{}, {}], truncated, spanning: 0 }]),
    );
  expect(noticesOn(1, 1, 1)).toEqual([expect.stringMatching(/^1 of 2 items of topics were too long/)]);
  expect(noticesOn(1, 0, 1)).toEqual([expect.stringMatching(/^a and c: 1 of 2 items/)]);
});

test("models with a fault in the same layers share a notice", () => {
  const startsOn = (...layers) =>
    retrievalNotices(layers.map((outlierLayers, index) => ["abcd"[index], { outlierLayers, unstableLayers: [] }])).map(
      (notice) => notice.split(", one feature")[0],
    );
  expect(startsOn([3], [3], [3])).toEqual(["In layer 3 of every model"]);
  expect(startsOn([3], [], [3, 4], [3])).toEqual(["In layer 3 of a and d", "In layers 3-4 of c"]);
});
