import { expect, test } from "vitest";
import { tradeOffFindings } from "../../src/commands/experiment/results.js";

const around = (value) => ({ value, low: value - 0.02, high: value + 0.02 });
const outcomes = ["gle", "eng"].map((language) => ({
  id: `loss:${language}`,
  label: `Loss (${language})`,
  kind: "loss",
}));

/** Each arm is [gain, forgetting]. */
function findingsFor(given) {
  const entries = Object.entries(given);
  const arms = entries.map(([name, [gle, eng]]) => ({
    name,
    gain: { gle: around(gle) },
    forgetting: { eng: around(eng) },
  }));
  const armPairs = entries.flatMap(([against, other], index) =>
    entries.slice(index + 1).map(([arm, own]) => {
      const changes = { "loss:gle": around(other[0] - own[0]), "loss:eng": around(own[1] - other[1]) };
      return { arm, against, changes, coversSeeds: false };
    }),
  );
  return tradeOffFindings({ outcomes, arms, armPairs });
}

test("the findings name the leaders, the arms beaten on both counts, and the closest call", () => {
  const [leads, beaten, closest] = findingsFor({ a: [2, 0.5], b: [1, 0.6], c: [1.5, 0.1], d: [1.51, 0.13] });
  expect(leads).toMatch(/“a” gains most in gle.*“c” forgets least eng/);
  expect(beaten).toBe("Clearly beaten on both gain and forgetting: “b” by “a”, “c” and “d”.");
  expect(closest).toMatch(/closest call is “d” against “c”.*give both arms “seeds”/);
});

test("two arms that are one model are no close call", () => {
  expect(findingsFor({ a: [2, 0.5], same: [2, 0.5], b: [1, 0.1] })[2]).toMatch(/closest call is “b” against “a”/);
});

test("an arm that is clearly better on one count alone beats nobody", () => {
  expect(findingsFor({ a: [2, 0.5], b: [1, 0.51] })[1]).toMatch(/^No arm both/);
});
