import { expect, test } from "vitest";
import { findingsOf } from "../../src/commands/experiment/results.js";

const LOSS = { id: "loss:eng", label: "Loss (English)", kind: "loss", chance: null, majority: null };
const TOPICS = { id: "topics", label: "topics", kind: "choice", chance: 0.14, majority: 0.25 };

const around = (value) => ({ value, low: value - 0.02, high: value + 0.02 });

/** The findings for one outcome, where the arm "part" counts as preserved against "full". */
function findingsFor(outcome, { base, full, part, baseStatus }) {
  const armOf = (name, value, more = {}) => ({
    name,
    trainedParameters: 10,
    cost: null,
    scores: { [outcome.id]: { ...around(value), ...more } },
    gains: { [outcome.id]: around(value - base) },
  });
  return findingsOf({
    outcomes: [outcome],
    margin: 0.05,
    base: { parameters: 100, scores: { [outcome.id]: { ...around(base), status: baseStatus } } },
    arms: [armOf("full", full), armOf("part", part, { change: around(part - full), status: "preserved" })],
  }).join("\n");
}

test("an accuracy at which all models guess ranks no arms, even where they differ clearly", () => {
  const text = findingsFor(TOPICS, { base: 0.25, full: 0.2, part: 0.26, baseStatus: "preserved" });
  expect(text).toContain("No model clearly beats guessing (25%) on topics");
  expect(text).not.toMatch(/is better|took topics/);
});

test.each([
  [{ base: 0.6, full: 0.2, part: 0.2 }, /took topics from 60% to 20%.*worse than the base: -40 points/s],
  [{ base: 0.2, full: 0.2, part: 0.6 }, /On topics it differs from “full” by \+40 points .*, which is better\./],
])("one model above guessing, the base too, makes the accuracy count (%#)", (scores, sentence) => {
  const text = findingsFor(TOPICS, { ...scores, baseStatus: "preserved" });
  expect(text).toMatch(sentence);
  expect(text).not.toMatch(/guessing|says little/);
});

test("an arm that forgets as much as the first is said to have forgotten", () => {
  const text = findingsFor(LOSS, { base: 1.2, full: 1.5, part: 1.5, baseStatus: "preserved" });
  expect(text).toMatch(/is not worse by more than the 5% margin\. It is worse than the base: \+0\.3 bits per byte/);
});

test.each([
  ["harmed", false],
  ["inconclusive", true],
])("where the base counts as %s, a caution on a preserved arm is %s", (baseStatus, cautioned) => {
  const text = findingsFor(LOSS, { base: 1.6, full: 1.5, part: 1.5, baseStatus });
  expect(text.includes("That says little")).toBe(cautioned);
});
