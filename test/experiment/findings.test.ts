import { expect, test } from "vitest";
import { conclusionsOf } from "../../src/commands/experiment/findings.js";
import { disagreements } from "../../src/commands/experiment/run.js";

const LOSSES = ["gle", "eng"].map((language) => ({ id: `loss:${language}`, label: language, kind: "loss" }));
const TOPICS = { id: "topics", label: "topics", kind: "choice", chance: 0.14, majority: 0.25 };
const LOOPS = { id: "loops", label: "Loops" };

const around = (value) => ({ value, low: value - 0.02, high: value + 0.02 });
const each = (values, convert) => Object.fromEntries(Object.keys(values).map((id) => [id, around(convert(id))]));

/** Each arm is [gain, forgetting, accuracy]. `broken` names runs. */
function concluded(given, { broken = undefined, accuracy = 0.2, coversSeeds = false } = {}) {
  const base = { "loss:gle": 3, "loss:eng": 1, topics: accuracy };
  const arms = Object.entries(given).map(([name, [gle, eng, topics = accuracy]]) => {
    const own = { "loss:gle": 3 - gle, "loss:eng": 1 + eng, topics };
    const [scores, gains] = [each(own, (id) => own[id]), each(own, (id) => own[id] - base[id])];
    return { name, scores, gains, gain: { gle: around(gle) }, forgetting: { eng: around(eng) }, coversSeeds };
  });
  const armPairs = arms.flatMap((other, index) =>
    arms.slice(index + 1).map(({ name, scores }) => {
      return { arm: name, against: other.name, changes: each(base, (id) => scores[id].value - other.scores[id].value) };
    }),
  );
  const models = broken?.map((name) => ({ name, checks: { files: { status: "fine" }, loops: { status: "broken" } } }));
  const health = models && { outcomes: [LOOPS], models };
  const scored = { outcomes: [...LOSSES, TOPICS], base: { scores: each(base, (id) => base[id]) }, margin: 0.05 };
  const { findings, ...rest } = conclusionsOf({ ...scored, arms, armPairs, health });
  return { ...rest, text: findings.join("\n") };
}

test("the arm with the most gain net of forgetting is chosen, and two that lose are no close call", () => {
  const { choice, verdict, text } = concluded({ a: [2, 0.8], b: [1, 0.6], c: [1.01, 0.6], d: [1.6, 0.1] });
  expect(choice).toBe("d");
  expect(verdict).toMatch(/^Train as “d”: it gains 1\.6 bits per byte in Irish and forgets 0\.1 in English, /);
  expect(text).toMatch(/“a” gains most in Irish and “d” forgets least English/);
  expect(text).toContain("Clearly beaten on both gain and forgetting: “b” by “d”; “c” by “d”.");
  expect(text).not.toContain("close call");
});

test.each([
  ["within noise", 1.97, true, /“a” leads “b” by \+0\.03 .*-0\.01 to \+0\.07\)\. That covers the seeds/],
  ["small, from one seed", 1.94, false, /“a” leads “b” by \+0\.06 .*give both arms “seeds”/],
  ["small, but clear over seeds", 1.94, true, undefined],
])("a lead that is %s", (_, gain, coversSeeds, call) => {
  const { verdict, text } = concluded({ a: [2, 0.5], same: [2, 0.5], b: [gain, 0.5] }, { coversSeeds });
  expect(verdict).toMatch(call ? /^Train as “a” \(“b” is close\): / : /^Train as “a”: /);
  expect(text).toMatch(call ?? /^(?!.*close call)/s);
});

test("an arm is not chosen if any of its runs is broken, or if it does not clearly gain", () => {
  const arms = { a: [2, 0.1], ab: [1, 0.5], idle: [0.01, -0.9] };
  const { choice, text } = concluded(arms, { broken: ["a.seed-1"] });
  expect([choice, text]).toEqual(["ab", expect.stringMatching(/^Training broke “a”,/)]);
  const none = concluded(arms, { broken: ["a", "ab"] });
  expect([none.choice, none.verdict]).toEqual([null, expect.stringContaining("every arm that gains is broken")]);
  expect(concluded({ idle: arms.idle }).verdict).toContain("no arm clearly gains");
  expect(concluded({ a: [0.2, 0.5] }).verdict).toMatch(/^Every sound arm forgets more than it gains/);
});

test("a task says where the chosen arm is behind, unless all models guess", () => {
  const arms = { a: [2, 0.1, 0.2], b: [1, 0.1, 0.26] };
  const guessed = concluded(arms, { accuracy: 0.25 }).text;
  expect(guessed).toContain("No model clearly beats guessing (25%) on topics");
  expect(guessed).not.toContain("behind");
  expect(concluded(arms, { accuracy: 0.6 }).text).toMatch(
    /On topics, “a” is worse than the base: -40 points .*behind “b”/,
  );
});

const arm = (name, trainingLoss, value) => ({ name, trainingLoss, scores: { "loss:eus": { value } } });
const ARMS = [arm("full", 3, 2), arm("alike", 3.6, 2.5), arm("brittle", 3.6, 2.8), arm("sturdy", 3.6, 2)];

test("an arm is named when its two losses part, but not for a mix or without held-out text", () => {
  expect(disagreements(ARMS, ["eus"])).toEqual([
    expect.stringMatching(/^brittle has 140% of the held-out Basque loss of full, but 120% of its training loss/),
    expect.stringMatching(/^sturdy has 100% .* but 120%/),
  ]);
  for (const languages of [["eus", "eng"], ["gle"]]) expect(disagreements(ARMS, languages)).toEqual([]);
});
