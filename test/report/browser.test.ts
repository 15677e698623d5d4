import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import type { Browser, Page } from "playwright-core";
import { afterAll, afterEach, beforeAll, describe, expect, it } from "vitest";
import { writeReport } from "../../src/commands/study/page/write.js";
import { scratchFolder } from "../scratch.js";
import { RUNS_SLOW } from "../slow.js";
import { launchChromium } from "./pages.js";
import { HOSTILE, hostileResults } from "./studies.js";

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
    url = pathToFileURL(await writeReport(results, folder)).href;
    browser = await launchChromium();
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
});
