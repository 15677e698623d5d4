import { expect, test } from "vitest";
import { gaussLegendre } from "../../src/measure/attribution.js";
import { sum } from "../../src/support/lists.js";

test.each([1, 2, 3, 6, 24, 256])("%i points integrate every power that they should", (count) => {
  const points = gaussLegendre(count);
  for (const power of [0, 1, count, 2 * count - 1]) {
    expect(sum(points.map(({ at, weight }) => weight * at ** power))).toBeCloseTo(1 / (power + 1), 12);
  }
});
