import { range } from "../support/lists.js";

/** Gauss-Legendre points for an integral from 0 to 1, ascending. They are exact up to degree 2·`count` − 1. */
export function gaussLegendre(count: number): { at: number; weight: number }[] {
  return range(count).map((index) => {
    let root = Math.cos((Math.PI * (index + 0.75)) / (count + 0.5));
    let slope = 0;
    // Newton's method on the Legendre polynomial doubles the digits each time.
    for (let round = 0; round < 8; round++) {
      let [value, before] = [root, 1];
      for (let degree = 2; degree <= count; degree++) {
        [value, before] = [((2 * degree - 1) * root * value - (degree - 1) * before) / degree, value];
      }
      slope = (count * (root * value - before)) / (root ** 2 - 1);
      root -= value / slope;
    }
    return { at: (1 - root) / 2, weight: 1 / ((1 - root ** 2) * slope ** 2) };
  });
}
