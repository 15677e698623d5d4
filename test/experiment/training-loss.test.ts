import { expect, test } from "vitest";
import { disagreements } from "../../src/commands/experiment/run.js";

const arm = (name, trainingLoss, value) => ({ name, trainingLoss, scores: { "loss:eus": { value } } });
const ARMS = [arm("full", 3, 2), arm("alike", 3.6, 2.5), arm("brittle", 3.6, 2.8), arm("sturdy", 3.6, 2)];

test("an arm is named when its two losses part, in either direction", () => {
  expect(disagreements(ARMS, ["eus"])).toEqual([
    expect.stringMatching(/^brittle has 140% of the held-out eus loss of full, but 120% of its training loss/),
    expect.stringMatching(/^sturdy has 100% .* but 120%/),
  ]);
});

test.each([[["eus", "eng"]], [["gle"]]])(
  "nothing is compared for a mix, or without held-out text (%j)",
  (languages) => {
    expect(disagreements(ARMS, languages)).toEqual([]);
  },
);
