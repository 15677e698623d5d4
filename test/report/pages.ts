// Every command's page from the tiny models, and what a reader in Chromium could not read on one.
import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { chromium } from "playwright-core";
import { attribute, compare, experiment, extend, health, repair, report, study, survey } from "../../src/index.js";
import { repairOf, settingsWith } from "../experiment/experiments.js";
import { BASE, data, FAMILIES, FINAL, PARALLEL, RUN, TEXT } from "../fixtures.js";
import { scratchFolder } from "../scratch.js";
import { tinyStudy } from "../study/studies.js";
import { hostileResults, smallResults } from "./studies.js";

export function launchChromium() {
  const names = ["chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome", "chrome.exe"];
  const onPath = (process.env.PATH ?? "").split(delimiter).flatMap((folder) => names.map((name) => join(folder, name)));
  const executablePath = process.env.CHROME_PATH || onPath.find((path) => existsSync(path));
  if (!executablePath) throw new Error("No Chromium was found. Put one on PATH, or set CHROME_PATH.");
  return chromium.launch({ executablePath });
}

const translation = { task: `translate:${PARALLEL}`, shots: 1, limit: 4 };
const tasks = [{ task: `sib200:${data("sib200")}`, shots: 1, limit: 4 }, translation];
const pair = { base: BASE, model: FINAL, threads: 1 };
const arms = {
  full: "all",
  "english-replay": { text: TEXT, mix: { gle: 3, eng: 1 } },
  repaired: repairOf("full"),
  "interface-attention": "attention@4-5",
};

function storedIn(folder, results) {
  mkdirSync(folder, { recursive: true });
  writeFileSync(join(folder, "results.json"), JSON.stringify(results));
  return folder;
}

/** Each writes its page into `out`. `hostile` is a study with every control and awkward names, and `compare` reads the study beside it. */
export const WRITERS = {
  hostile: (out) => report(storedIn(out, hostileResults())),
  study: (out) =>
    study(
      tinyStudy({
        checkpoints: [FINAL],
        lossBytes: 2000,
        attributionBytes: 600,
        attributionPoints: 3,
        tasks,
        out,
      }),
    ),
  compare: (out) =>
    compare(
      [join(out, "../study"), storedIn(scratchFolder(), { ...smallResults(), settings: { separateLines: false } })],
      { out },
    ),
  experiment: (out) => experiment(settingsWith({ arms, pairs: 8, tasks: [translation], health: true, out })),
  repair: (out) =>
    repair({
      ...pair,
      keep: { gle: TEXT.gle },
      restore: { eng: TEXT.eng },
      retain: 0.8,
      steps: 2,
      batchBytes: 100,
      lossBytes: 700,
      out,
    }),
  survey: (out) =>
    survey({
      models: [BASE, join(FAMILIES, "gpt2")],
      text: { gle: TEXT.gle, zho: "udhr:zho" },
      parallel: PARALLEL,
      pairs: 8,
      lossBytes: 300,
      threads: 1,
      out,
    }),
  attribute: (out) => attribute({ ...pair, text: TEXT, lossBytes: 600, points: 3, out }),
  extend: (out) =>
    extend({ base: BASE, text: { gle: TEXT.gle }, steps: 2, batchBytes: 500, lossBytes: 600, threads: 1, out }),
  health: (out) => health({ base: BASE, models: RUN, threads: 1, out }),
};

/**
 * Runs in the page. Text is cut where it lies outside the screen, its table cell or any box that hides or scrolls its
 * overflow. It is faint where its contrast with what is behind it is under WCAG's 4.5.
 */
export function unreadableTexts() {
  const luminanceOf = (colour) => {
    const [red, green, blue] = colour.match(/[\d.]+/g).map((value) => (value / 255) ** 2.2);
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
  };
  const { clientWidth, scrollWidth } = document.documentElement;
  const faults = scrollWidth > clientWidth ? [`the page is ${scrollWidth} px wide`] : [];
  const [walker, range] = [document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), document.createRange()];
  while (walker.nextNode()) {
    const { data: text, parentElement: holder } = walker.currentNode;
    range.selectNode(walker.currentNode);
    // A range does not know that SVG text may be squeezed.
    const own = (holder.closest("svg") ? holder : range).getBoundingClientRect();
    if (!text.trim() || own.width === 0) continue;
    const place = `${holder.closest("[id]")?.id ?? holder.localName}: ${text.slice(0, 40)}`;
    // Spaces may hang over the end of a line, and a font's box is taller than its letters.
    const slack = holder.closest("svg") ? 1 : 9 * /\s/.test(text) + 1;
    let [isCut, behind] = [own.left < -1 || own.right > clientWidth + slack, undefined];
    for (let box = holder; box; box = box.parentElement) {
      const { overflow, backgroundColor } = getComputedStyle(box);
      if (backgroundColor.startsWith("rgb(")) behind ??= backgroundColor;
      if (overflow === "visible" && box.localName !== "td") continue;
      const { left, right, top, bottom } = box.getBoundingClientRect();
      isCut ||= own.left < left - 1 || own.right > right + slack || own.top < top - 3 || own.bottom > bottom + 3;
    }
    if (isCut) faults.push(`cut in ${place}`);
    const [lighter, darker] = [getComputedStyle(holder).color, behind].map(luminanceOf).sort((a, b) => b - a);
    if (!holder.closest("svg") && lighter / darker < 4.5) faults.push(`faint in ${place}`);
  }
  return faults;
}
