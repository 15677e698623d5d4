import { expect, test } from "vitest";
import { taskNotices } from "../../src/measure/notices.js";

test("a model that leaves over a quarter of its answers empty is named", () => {
  const noticesOn = (...answers) => {
    const items = answers.map((generated) => ({ generated, correct: false }));
    return taskNotices("translation", { kind: "generation", items, truncated: 0 }, "tiny");
  };
  expect(noticesOn("", "bat", "bi", "hiru")).toEqual([]);
  expect(noticesOn("", " ", "bi", "hiru")).toEqual([
    expect.stringContaining("tiny wrote nothing for 2 of 4 items of translation"),
  ]);
});
