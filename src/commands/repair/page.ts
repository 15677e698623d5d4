// The page of a repair: what it kept and undid, the frontier that it was chosen from, and the blend itself.

import { rm } from "node:fs/promises";
import { join } from "node:path";
import * as Plot from "@observablehq/plot";
import {
  BOTTOM_AXIS,
  baselineMark,
  colourRamp,
  layerMap,
  type Point,
  seriesMarks,
  valueAxis,
} from "../../report/charts.js";
import { COUNT, PERCENT, quantity, show, unitsOf } from "../../report/numbers.js";
import { writePage } from "../../report/page.js";
import {
  bulletList,
  type Figure,
  listing,
  paragraph,
  type Section,
  type SeriesStyle,
  type Table,
  tableOf,
} from "../../report/sections.js";
import { INK, matrixRow, STYLES } from "../../report/styles.js";
import { isAccuracy } from "../../scoring/outcomes.js";
import { statusText, unitName } from "../../scoring/wording.js";
import { groupBy, mean } from "../../support/lists.js";
import type { FrontierPoint } from "./frontier.js";
import { BLEND_FILES, headingsOf, healthTables, lossTable, type RepairResult } from "./results.js";

const CURVES: Record<FrontierPoint["kind"], SeriesStyle> = {
  fitted: { ...STYLES.hub, label: "Fitted blends" },
  uniform: { ...STYLES.random, label: "Uniform blends" },
};
/** Towards the base both curves fall to nothing, which would squeeze the part that matters. */
const SHOWN_BELOW_RETAIN = 0.25;

/** Also writes a written model's selector and mergekit recipe as files. */
export async function writeRepairReport(result: RepairResult, directory: string): Promise<string> {
  const { ok, ships, verdict, harms, findings, notices, take, mergekitRecipe } = result;
  const { baseName, modelName, chatName, retain, version } = result;
  const [selectorFile, recipeFile] = BLEND_FILES;
  const whereabouts = ok
    ? "The model is in the folder “model”. To make it again from the base and the checkpoint, give the selector in " +
      `${selectorFile} to “cptscope swap --take”${chatName ? ", with the same --add" : ""}${mergekitRecipe ? `, or ${recipeFile} to mergekit.` : `. ${result.mergekitObstacle}`}`
    : verdict;
  const sections: Section[] = [
    {
      id: "findings",
      title: "Findings",
      content: [
        ...(harms.length > 0 ? [bulletList("caution", harms)] : []),
        ...(take ? [bulletList("findings", findings.slice(harms.length))] : []),
        ...healthTables(result),
        frontierFigure(result),
        ...lossTable(result),
        ...checkTable(result),
        ...answerTable(result),
      ],
    },
    {
      id: "blend",
      title: "The blend",
      content: [
        paragraph(whereabouts),
        ...shareMap(result),
        ...frontierTable(result),
        listing("Selector", take || "(none: the checkpoint itself)"),
      ],
    },
  ];
  const facts = {
    "Base model": baseName,
    ...(chatName && { "Chat model": chatName }),
    "Gain to keep": `${show(retain, PERCENT)}%`,
    Blend: take ? result.kind : "none",
  };
  const masthead = { kicker: "A repair of what was forgotten", name: modelName, facts, version, notices };
  const files: [string, string][] = ok ? [[selectorFile, `${take}\n`]] : [];
  if (mergekitRecipe) files.push([recipeFile, mergekitRecipe]);
  else await rm(join(directory, recipeFile), { force: true });
  return writePage({ ...masthead, answer: verdict, isAlarming: ships === false }, sections, directory, files);
}

function frontierFigure({ frontier, take, kind, retain, gainKept, forgettingUndone }: RepairResult): Figure {
  const pointOf = ({ forgettingUndone, gainKept }: FrontierPoint): Point => ({
    x: 100 * forgettingUndone,
    y: 100 * gainKept,
  });
  const shown = frontier.filter(({ gainKept }) => gainKept >= retain - SHOWN_BELOW_RETAIN);
  const series = [...groupBy(shown, (point) => point.kind)].map(([own, points]) => ({
    style: CURVES[own],
    points: points.map(pointOf),
  }));
  const chosen = frontier.filter((point) => point.take === take && point.kind === kind).map(pointOf);
  const heldOut =
    take && gainKept !== null && forgettingUndone !== null ? [{ x: 100 * forgettingUndone, y: 100 * gainKept }] : [];
  // A label runs towards the middle, on a patch of the figure's ground.
  const middle = Math.max(...shown.map((point) => pointOf(point).x)) / 2;
  const label = (points: Point[], text: string, dy: number): Plot.Markish =>
    points.map(({ x, y }) =>
      Plot.text([[x, y]], {
        text: [`${text}: ${show(y, COUNT)}% kept`],
        textAnchor: x > middle ? "end" : "start",
        dy,
        fill: INK,
        stroke: "#fff",
      }),
    );
  const isAbove = heldOut[0]?.y > chosen[0]?.y;
  const asked = { ...STYLES.base, label: "Gain to keep" };
  return {
    kind: "figure",
    name: "frontier",
    title: "Gain kept against forgetting undone",
    caption:
      "Up and to the right is better. The curves are scores on the text for choosing, and start on the left with nothing " +
      "taken back. The findings are those of the chosen blend on held-out text. Forgetting is a mean over the restored texts.",
    wide: true,
    chart: () => ({
      plot: {
        x: { ...BOTTOM_AXIS, label: "Forgetting undone (%)", nice: true, inset: 8 },
        y: { ...valueAxis("Gain kept (%)"), insetTop: 20 },
        marks: [
          baselineMark(100 * retain, asked),
          series.map((each) => seriesMarks(each)),
          Plot.dot(chosen, { x: "x", y: "y", r: 8, stroke: INK }),
          Plot.dot(heldOut, { x: "x", y: "y", r: 5, fill: INK, symbol: "diamond" }),
          label(chosen, "When chosen", isAbove ? 16 : -16),
          label(heldOut, "On held-out text", isAbove ? -14 : 14),
        ],
      },
      legend: [...series.map(({ style }) => style), asked],
    }),
  };
}

function checkTable(result: RepairResult): Table[] {
  const [baseHeading, modelHeading] = headingsOf(result);
  const about = {
    name: "checks",
    title: "Beyond loss",
    caption:
      "On the half of the items that had no part in the choice. An accuracy is in percent. The change is from the checkpoint, item by item, with its 95% interval.",
  };
  return tableOf(about, result.checks, {
    Check: (check) => (isAccuracy(check) ? check.label : `${check.label}, ${unitName(check)}`),
    Items: ({ n }) => quantity(n, COUNT),
    [baseHeading]: (check) => quantity(check.base.value, unitsOf(check).score),
    [modelHeading]: (check) => quantity(check.model.value, unitsOf(check).score),
    Blend: (check) => quantity(check.blend.value, unitsOf(check).score),
    Change: (check) => quantity(check.blend.change, unitsOf(check).change),
    Status: (check) => (check.isGuessed ? "not judged" : statusText(check, check.blend)),
  });
}

function answerTable(result: RepairResult): Table[] {
  const [before, after] = result.health?.models ?? [];
  const [baseHeading, modelHeading] = headingsOf(result);
  const about = {
    name: "answers",
    title: "Answers",
    caption: "To the prompts of the health check, which the fit never saw.",
  };
  return tableOf(about, [...(after?.answers ?? []).entries()], {
    Prompt: ([, { prompt }]) => prompt,
    [baseHeading]: ([, { reference }]) => reference,
    [modelHeading]: ([at]) => before.answers[at]?.text ?? null,
    Blend: ([, { text }]) => text,
  });
}

function shareMap({ tensors, endTokenShare }: RepairResult): Figure[] {
  const colourAt = colourRamp("viridis", [0, 1]);
  const placed = tensors.flatMap(({ layer, component, matrix, share }) =>
    layer === null ? [] : { layer, share, row: matrix ? matrixRow({ component, matrix }) : "norms" },
  );
  const cells = [...groupBy(placed, ({ layer, row }) => `${layer} ${row}`).values()].map((same) => {
    const share = mean(same.map((own) => own.share));
    return { ...same[0], fill: colourAt(share), value: `${show(share, PERCENT)}%` };
  });
  if (cells.length === 0) return [];
  const rows = [...new Set(cells.map(({ row }) => row))].sort((a, b) => a.localeCompare(b));
  const layerCount = 1 + Math.max(...cells.map(({ layer }) => layer));
  const outside = tensors.flatMap(({ name, layer, share }) =>
    layer === null ? ` ${name}: ${show(share, PERCENT)}%.` : [],
  );
  if (endTokenShare !== null) outside.push(` The end token’s row: ${show(endTokenShare, PERCENT)}%.`);
  const legend = [{ label: "Back to the base", from: "0%", to: "100%", colourAt }];
  return [
    {
      kind: "figure",
      name: "shares",
      title: "How far each matrix went back to the base",
      caption: `A cell of several tensors shows their mean.${outside.join("")}`,
      wide: true,
      chart: (width) => layerMap({ cells, rows, layerCount }, width, { legend }),
    },
  ];
}

function frontierTable({ frontier }: RepairResult): Table[] {
  const about = {
    name: "frontier",
    title: "Every blend that was scored",
    caption:
      "On the text for choosing. A blend keeps enough if it does so with a margin for noise. repair.json has each one’s selector.",
    folded: true,
  };
  return tableOf(about, frontier, {
    Blend: ({ kind, take }) => (take === "" ? "checkpoint" : kind === "uniform" ? take : kind),
    "Gain kept (%)": ({ gainKept }) => quantity(gainKept, PERCENT),
    "Forgetting undone (%)": ({ forgettingUndone }) => quantity(forgettingUndone, PERCENT),
    "Keeps enough": ({ keepsEnough }) => (keepsEnough ? "yes" : "no"),
    "Passed over for": ({ mayHarm = [] }) => mayHarm.join(", "),
  });
}
