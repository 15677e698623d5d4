import { copyFileSync, existsSync, readdirSync, readFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { pathToFileURL } from "node:url";
import { type Browser, chromium, type Page } from "playwright-core";
import { afterAll, afterEach, beforeAll, describe, expect, it } from "vitest";
import { writeReport } from "../../src/commands/study/page/write.js";
import { study } from "../../src/index.js";
import { scratchFolder } from "../scratch.js";
import { RUNS_SLOW } from "../slow.js";
import { tinyStudy } from "../study/studies.js";
import { HOSTILE, hostileResults } from "./studies.js";

const NAMES = ["chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome", "chrome.exe"];
const onPath = (process.env.PATH ?? "").split(delimiter).flatMap((folder) => NAMES.map((name) => join(folder, name)));
const executablePath = process.env.CHROME_PATH || onPath.find((path) => existsSync(path));
const MISSING = "No Chromium was found. Put one on PATH, or set CHROME_PATH.";

describe.runIf(RUNS_SLOW)("the report in Chromium", () => {
  const results = hostileResults();
  const { items } = results.tasks[0];
  const folder = scratchFolder();
  const requests = [];
  const complaints = [];
  let browser: Browser;
  let page: Page;
  let url: string;

  beforeAll(async () => {
    if (!executablePath) throw new Error(MISSING);
    url = pathToFileURL(await writeReport(results, folder)).href;
    browser = await chromium.launch({ executablePath });
    page = await browser.newPage({ viewport: { width: 1280, height: 900 }, offline: true });
    page.on("request", (request) => requests.push(request.url()));
    page.on("console", (message) => complaints.push(message.text()));
    page.on("pageerror", (error) => complaints.push(error.message));
    await page.goto(url);
  }, 120_000);

  afterAll(() => browser?.close());

  afterEach(async () => {
    expect(requests).toEqual([url]);
    expect(complaints).toEqual([]);
    expect(await page.evaluate("window.injected")).toBeUndefined();
    expect(await page.locator("img, [onload], body svg:not([role])").count()).toBe(0);
  });

  const shownItems = async () =>
    (await page.locator(".item h4").allTextContents()).map((text) => Number(text.slice(5)) - 1);
  const count = () => page.textContent("#item-count");

  it("shows hostile text as text", async () => {
    expect(await page.title()).toContain(HOSTILE.study);
    const expected = {
      ".prompt": HOSTILE.sentence,
      ".choices": HOSTILE.otherLabel,
      "#item-task": HOSTILE.task,
      header: HOSTILE.language,
      "#table-models": HOSTILE.model,
      "#table-neuron-tokens": "=cmd()</text>\\u0000",
      "#figure-confusion-cmd-script svg": HOSTILE.otherLabel,
      "#findings .caution": "\\u001b[2J\\u202e</script><script>",
    };
    for (const [selector, text] of Object.entries(expected)) expect(await page.textContent(selector)).toContain(text);
  });

  it("pages through items, with their gaps", async () => {
    expect(await count()).toBe("1 to 5 of 40");
    expect(await page.isDisabled("#item-previous")).toBe(true);
    await page.click("#item-next");
    expect(await shownItems()).toEqual([5, 6, 7, 8, 9]);
    const gaps = await page.locator(".item").first().locator("td:nth-child(3)").allTextContents();
    expect(gaps).toEqual(Object.values(items[5].answers).map(({ gap }) => gap.toFixed(2)));
    await page.click("#item-previous");
    expect(await shownItems()).toEqual([0, 1, 2, 3, 4]);
  });

  it("filters by disagreement", async () => {
    const filters = {
      "Any two models disagree": (answers) =>
        new Set(Object.values(answers).map(({ predicted }) => predicted)).size > 1,
      "The checkpoint is wrong": ({ cpt }) => !cpt.correct,
      "Random swap differs from the checkpoint": ({ cpt, random }) => cpt.predicted !== random.predicted,
      "Random swap broke it": ({ cpt, random }) => cpt.correct && !random.correct,
      "All items": () => true,
    };
    for (const [label, passes] of Object.entries(filters)) {
      await page.selectOption("#item-filter", { label });
      const expected = items.flatMap(({ answers }, index) => (passes(answers) ? [index] : []));
      expect(await shownItems()).toEqual(expected.slice(0, 5));
      expect(await count()).toMatch(new RegExp(` of ${expected.length}$`));
    }
  });

  it("searches without regard to case or accents, in the task chosen", async () => {
    await page.fill("#item-search", "SEAN </script>");
    expect(await shownItems()).toEqual([0]);
    expect(await page.isDisabled("#item-next")).toBe(true);
    await page.selectOption("#item-task", { index: 1 });
    expect(await count()).toBe("No item matches.");
    await page.fill("#item-search", "onerror");
    expect(await page.textContent("#item-list")).toContain("<img src=x");
  });

  it("moves the drift map between steps", async () => {
    const map = page.locator("#figure-drift-map-relative");
    const drawing = () => map.locator(".for-laptop svg").innerHTML();
    const [final, finalFill] = [await drawing(), await map.locator("rect").nth(9).getAttribute("fill")];
    await map.locator("input").fill("0");
    const { layer, matrix, relative } = results.checkpoints[0].drift.matrices[9];
    expect(await map.locator("output").textContent()).toBe("Step 100");
    expect(await map.locator("rect").nth(9).textContent()).toBe(
      `Layer ${layer} attn ${matrix}: ${relative.toPrecision(3)}`,
    );
    expect(await map.locator("rect").nth(9).getAttribute("fill")).not.toBe(finalFill);
    await map.locator("input").fill("2");
    expect(await drawing()).toBe(final);
  });

  it("saves figures that parse as XML", async () => {
    const files = readdirSync(join(folder, "figures")).map((name) =>
      readFileSync(join(folder, "figures", name), "utf8"),
    );
    const blank = await browser.newPage();
    const broken = await blank.evaluate(
      (sources) =>
        sources.filter((source) =>
          new DOMParser().parseFromString(source, "image/svg+xml").querySelector("parsererror"),
        ),
      files,
    );
    await blank.close();
    expect(files.length).toBeGreaterThan(20);
    expect(broken).toEqual([]);
  });

  it.each([1280, 700, 390, 320])("needs no sideways scroll at %i px, with everything unfolded", async (width) => {
    await page.setViewportSize({ width, height: 800 });
    await page.evaluate(() => {
      for (const details of document.querySelectorAll("details")) details.open = true;
    });
    expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(width);
  });
});

describe.runIf(RUNS_SLOW)("a real study's page, sent alone", () => {
  let browser: Browser;
  let out: string;
  let url: string;

  beforeAll(async () => {
    const settings = tinyStudy({ lossBytes: 2000, attributionBytes: 600, attributionPoints: 3 });
    const alone = join(scratchFolder(), "sent.html");
    copyFileSync((await study(settings)).reportPath, alone);
    [out, url] = [settings.out, pathToFileURL(alone).href];
    browser = await chromium.launch({ executablePath });
  }, 120_000);

  afterAll(() => browser?.close());

  async function opened(width, height) {
    const page = await browser.newPage({
      viewport: { width, height },
      permissions: ["clipboard-read", "clipboard-write"],
    });
    await page.goto(url);
    return page;
  }

  it("answers on a laptop's first screen", async () => {
    const page = await opened(1366, 768);
    for (const part of ["h1", "#table-base-and-final", "#figure-gain-and-forgetting", "#next-step"]) {
      const { y, height } = await page.locator(part).boundingBox();
      expect(y + height, part).toBeLessThan(768);
    }
    expect(await page.textContent("#table-base-and-final tbody td")).toContain("Irish");
    await page.click("#next-step .copy");
    await page.waitForSelector("text=Copied");
    expect(await page.evaluate(() => navigator.clipboard.readText())).toMatch(/^cptscope /);
  });

  it("keeps a row's name in sight when a table scrolls on a phone", async () => {
    const scroller = (await opened(390, 800)).locator("#table-base-and-final .scroller");
    const name = scroller.locator("tbody td").first();
    const { x } = await name.boundingBox();
    await scroller.evaluate((element) => element.scrollTo(1000, 0));
    expect(await scroller.evaluate((element) => element.scrollLeft)).toBeGreaterThan(20);
    expect((await name.boundingBox()).x).toBeCloseTo(x, 0);
  });

  it("prints what is folded, and folds it again", async () => {
    const page = await opened(1366, 768);
    const folded = await page.locator("details:not([open])").count();
    expect(folded).toBeGreaterThan(2);
    await page.evaluate(() =>
      addEventListener("beforeprint", () => {
        window.foldedInPrint = document.querySelectorAll("details:not([open])").length;
      }),
    );
    await page.pdf();
    expect(await page.evaluate("window.foldedInPrint")).toBe(0);
    expect(await page.locator("details:not([open])").count()).toBe(folded);
  });

  it("has filters that agree with the list after Back", async () => {
    const page = await opened(1366, 768);
    const all = await page.textContent("#item-list");
    await page.selectOption("#item-filter", "wrong");
    await page.fill("#item-search", "no such item");
    await page.goto(pathToFileURL(join(out, "report.html")).href);
    await page.goBack();
    expect([await page.inputValue("#item-filter"), await page.inputValue("#item-search")]).toEqual([
      "wrong",
      "no such item",
    ]);
    expect(await page.textContent("#item-count")).toBe("No item matches.");
    expect(all).toContain("Item 1");
  });

  it.each(["figures/gain-and-forgetting.svg", "tables/base-and-final.csv", "tables/base-and-final.tex"])(
    "downloads %s",
    async (path) => {
      const page = await opened(1366, 768);
      const [download] = await Promise.all([
        page.waitForEvent("download"),
        page.click(`[download="${path.split("/")[1]}"]`),
      ]);
      expect(readFileSync(await download.path(), "utf8")).toBe(readFileSync(join(out, path), "utf8"));
    },
  );

  it("keeps the labels of a legend apart in a wide font", async () => {
    const page = await opened(1366, 768);
    await page.evaluate(() => {
      for (const text of document.querySelectorAll("svg text")) text.style.fontFamily = "DejaVu Sans";
    });
    const legends = await page.$$eval(".for-laptop svg [aria-label=legend]", (groups) =>
      groups.map((group) => [...group.querySelectorAll("text")].map((text) => text.getBoundingClientRect().toJSON())),
    );
    expect(legends.flat().length).toBeGreaterThan(20);
    const overlaps = (a, b) => a !== b && a.top === b.top && a.left <= b.left && b.left < a.right;
    expect(legends.flatMap((boxes) => boxes.filter((a) => boxes.some((b) => overlaps(a, b))))).toEqual([]);
  });
});
