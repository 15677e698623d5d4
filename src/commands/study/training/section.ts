// The curves of the trainer's log.

import * as Plot from "@observablehq/plot";
import { type Point, stepAxis, valueAxis } from "../../../report/charts.js";
import { type Chart, type Figure, html, type Section } from "../../../report/sections.js";
import { ALERT, GREY, INK } from "../../../report/styles.js";
import { groupBy } from "../../../support/lists.js";
import type { Results } from "../results.js";

const CURVES = {
  loss: { title: "Training loss", reading: "It should fall and level off." },
  learningRate: { title: "Learning rate", reading: "Expect the weights to drift fastest where it is highest." },
  gradientNorm: {
    title: "Gradient norm",
    reading:
      "A spike is any local maximum, so look for those that stand out: a checkpoint saved soon after may score oddly.",
  },
};
const SPIKE = { label: "Gradient spike", colour: ALERT, symbol: "diamond", markOnly: true } as const;
const SAVED = { label: "Checkpoint", colour: GREY, symbol: "triangle", markOnly: true } as const;
/** More spikes than this would hide the other curves, and are marked on the gradient norm alone. */
const MOST_ECHOED_SPIKES = 20;
const BUCKETS = 400;

export function sections(results: Results): Section[] {
  const figures = (Object.keys(CURVES) as (keyof typeof CURVES)[]).flatMap((key) => curveFigure(results, key));
  const absent = html`<p class="absent">There is no training log. Keep <code>trainer_state.json</code> in the checkpoints’ folders to see the loss, learning rate and gradient norm.</p>`;
  return [{ id: "training", title: "Training", content: figures.length > 0 ? figures : [absent] }];
}

/** A long log keeps the lowest and highest point of each stretch, so that no spike is smoothed away. */
function thin(points: Point[]): Point[] {
  if (points.length <= 2 * BUCKETS) return points;
  const stretches = groupBy(points.entries(), ([index]) => Math.floor((index * BUCKETS) / points.length));
  return [...stretches.values()].flatMap((stretch) => {
    const byValue = stretch.map(([, point]) => point).sort((a, b) => a.y - b.y);
    return [byValue[0], byValue[byValue.length - 1]].sort((a, b) => a.x - b.x);
  });
}

function curveFigure({ training, checkpoints }: Results, key: keyof typeof CURVES): Figure[] {
  const logged = training.log.flatMap(({ step, [key]: value }) => (value === null ? [] : [{ x: step, y: value }]));
  if (logged.length === 0) return [];
  const points = thin(logged);
  const spikes = new Set(key === "gradientNorm" || training.spikes.length <= MOST_ECHOED_SPIKES ? training.spikes : []);
  const atSpikes = logged.filter(({ x }) => spikes.has(x));
  const { title, reading } = CURVES[key];
  const steps = checkpoints.map(({ step }) => step);
  const chart = (): Chart => ({
    plot: {
      height: 220,
      x: { ...stepAxis(steps), ticks: 4 },
      y: valueAxis(title, { zero: key !== "loss" }),
      marks: [
        Plot.line(points, { x: "x", y: "y", stroke: INK, strokeWidth: 1.2 }),
        points.length === 1 ? Plot.dot(points, { x: "x", y: "y", fill: INK }) : null,
        Plot.dot(atSpikes, {
          x: "x",
          y: "y",
          fill: SPIKE.colour,
          symbol: SPIKE.symbol,
          r: atSpikes.length > 40 ? 1.5 : 3,
        }),
        Plot.dotX(steps, { frameAnchor: "bottom", dy: -3, fill: SAVED.colour, symbol: SAVED.symbol, r: 2.5 }),
      ],
    },
    legend: [SAVED, ...(atSpikes.length > 0 ? [SPIKE] : [])],
  });
  const thinned = points.length < logged.length ? " Each stretch of this long log is drawn by its extremes." : "";
  return [{ kind: "figure", name: title, title, caption: `From the trainer’s log. ${reading}${thinned}`, chart }];
}
