// Every command's page as a reader meets it: in a browser, on paper, in a shell and in LaTeX.
import { execFile } from "node:child_process";
import { copyFileSync, existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { promisify } from "node:util";
import { parseHTML } from "linkedom";
import type { Browser } from "playwright-core";
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from "vitest";
import { BASE, FINAL, TEXT } from "../fixtures.js";
import { scratchFolder } from "../scratch.js";
import { RUNS_SLOW } from "../slow.js";
import { launchChromium, unreadableTexts, WRITERS } from "./pages.js";

const execute = promisify(execFile);

describe.runIf(RUNS_SLOW)("every page", () => {
  const root = scratchFolder();
  const commands = Object.keys(WRITERS);
  const pathOf = (command) => join(root, command, "report.html");
  const documentOf = (command) => parseHTML(readFileSync(pathOf(command), "utf8")).document;
  let browser: Browser;

  beforeAll(async () => {
    for (const [command, write] of Object.entries(WRITERS)) await write(join(root, command));
    browser = await launchChromium();
  }, 300_000);

  afterAll(() => browser?.close());

  /** The page is sent alone, without the files beside it. */
  async function opened(command, options = {}) {
    const alone = join(scratchFolder(), "sent.html");
    copyFileSync(pathOf(command), alone);
    const page = await browser.newPage({ viewport: { width: 1366, height: 768 }, ...options });
    const errors = [];
    page.on("pageerror", ({ message }) => errors.push(message));
    onTestFinished(() => page.close().then(() => expect(errors).toEqual([])));
    await page.goto(pathToFileURL(alone).href);
    return page;
  }

  it.each(commands)("of %s has no cut or faint text at any width, in light and dark", async (command) => {
    const page = await opened(command);
    await page.$$eval("details", (all) => all.map((details) => details.toggleAttribute("open")));
    for (const width of [390, 768, 1366]) {
      await page.setViewportSize({ width, height: 768 });
      for (const colorScheme of ["light", "dark"]) {
        await page.emulateMedia({ colorScheme });
        await page.evaluate(() => new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn))));
        expect.soft(await page.evaluate(unreadableTexts), `${width} px, ${colorScheme}`).toEqual([]);
      }
    }
  });

  it.each([
    ["light", 255],
    ["dark", 20],
  ])("is %s behind its text and its figures alike", async (colorScheme, level) => {
    const page = await opened("compare", { colorScheme });
    const { x, y, width } = await page.locator(".for-laptop svg").boundingBox();
    for (const left of [0, x + width - 2]) {
      const picture = await page.screenshot({ clip: { x: left, y: y + 1, width: 1, height: 1 } });
      const pixel = await page.evaluate(
        async (bytes) => {
          const context = new OffscreenCanvas(1, 1).getContext("2d");
          context.drawImage(await createImageBitmap(new Blob([Uint8Array.from(bytes)])), 0, 0);
          return context.getImageData(0, 0, 1, 1).data[0];
        },
        [...picture],
      );
      expect(Math.abs(pixel - level)).toBeLessThan(3);
    }
  });

  it.each([
    ["study", /Irish/],
    ["compare", / gained most \(.*\), and .* forgot least/],
    ["experiment", /^(Train as “|No way to train can be chosen: )/],
    ["repair", /^(Ship it|Do not ship it|No blend passed)/],
    ["survey", /^For Irish, start from .*; for Chinese, /],
    ["attribute", /in Irish, the largest share of the gain is in the \w+ \(/i],
    ["extend", /^With \d+ new tokens, Irish takes [\d.]+% of the tokens/],
    ["health", /^checkpoint-12 is (not )?broken/],
  ])("of %s opens with its answer, and calls a language by its name", (command, answer) => {
    const document = documentOf(command);
    expect(document.querySelector("h1 + p").textContent).toMatch(answer);
    for (const verbatim of document.querySelectorAll("script, code")) verbatim.remove();
    // A code may stand in a path, a flag's value or a recipe's key.
    const prose = document.body.innerHTML.replace(/<[^>]*>/g, " ").replaceAll("&#34;", '"');
    expect(prose.match(/.{0,30}(?<![-/:=\w])(gle|eng|zho)(?![=:\w]|\.\w).{0,30}/g)).toBeNull();
    expect(prose).not.toMatch(/NaN|undefined|Ġ|▁/);
  });

  it("prints commands that run in a shell, once their placeholders are filled in", async () => {
    const listed = commands.slice(1).flatMap((command) => [...documentOf(command).querySelectorAll("pre")]);
    // The survey prints one command for each model and language, and one language stands for both.
    const printed = new Set(
      listed
        .map(({ textContent }) => textContent)
        .filter((text) => text.startsWith("cptscope ") && !text.includes("zho=")),
    );
    const filled = { BASE, MODEL: FINAL, LANG: "gle", FILE: TEXT.gle, CORPUS: TEXT.gle, DIR: "out" };
    const main = join(import.meta.dirname, "../../dist/cli/main.js");
    expect([...printed].map((text) => text.split(" ")[1])).toEqual(
      expect.arrayContaining(["repair", "train", "extend"]),
    );
    for (const text of printed) {
      const [line, cwd] = [text.replace(/\b[A-Z]{3,}\b/g, (word) => filled[word] ?? word), scratchFolder()];
      const script = `cptscope() { "${process.execPath}" "${main}" "$@"; }; ${line}; echo "status $?"`;
      const { stdout, stderr } = await execute("sh", ["-c", script], { cwd });
      // The tiny run is past mending, which a repair that ran to its end says with the status 1.
      expect(stdout, `${line}\n${stderr}`).toMatch(/status 0\n$|^Do not ship it: .*^Report: .*status 1\n$/ms);
    }
  }, 300_000);

  it("has tables that LaTeX sets within an A4 page", async () => {
    const files = commands.flatMap((command) =>
      readdirSync(join(root, command, "tables")).flatMap((name) =>
        name.endsWith(".tex") ? `${command}/tables/${name}` : [],
      ),
    );
    expect(files.length).toBeGreaterThan(60);
    const preamble = String.raw`\documentclass[a4paper]{article}\usepackage[T1]{fontenc}\usepackage{booktabs}`;
    const body = files.map((file) => `\\input{${file}}`).join("\n");
    writeFileSync(join(root, "all.tex"), `${preamble}\n\\begin{document}\n${body}\n\\end{document}\n`);
    const flags = ["-draftmode", "-no-shell-escape", "-interaction=nonstopmode"];
    const { stdout } = await execute("pdflatex", [...flags, "all.tex"], { cwd: root }).catch((error) =>
      error.code === 1 ? error : Promise.reject(error),
    );
    expect(stdout.match(/^(!|Overfull).*(\n.*){0,3}/gm)).toBeNull();
    expect(existsSync(join(root, "all.aux"))).toBe(true);
  });

  describe("of a study", () => {
    it("answers on a laptop's first screen", async () => {
      const page = await opened("study");
      for (const part of [".answer", "#table-base-and-final", "#figure-gain-and-forgetting", "#next-step"]) {
        const { y, height } = await page.locator(part).boundingBox();
        expect(y + height, part).toBeLessThan(768);
      }
      expect(await page.textContent("#table-base-and-final tbody td")).toContain("Irish");
    });

    it("copies a command and then offers to again, and selects it where there is no clipboard", async () => {
      const page = await opened("study", { permissions: ["clipboard-read", "clipboard-write"] });
      const [button, command] = [page.locator("#next-step .copy"), await page.textContent("#next-step code")];
      await button.click();
      await button.getByText("Copied").waitFor();
      expect(await page.evaluate(() => navigator.clipboard.readText())).toBe(command);
      await button.getByText("Copy", { exact: true }).waitFor();
      await page.evaluate(() => Object.defineProperty(navigator, "clipboard", { value: undefined }));
      await button.click();
      await button.getByText("Selected").waitFor();
      expect(await page.evaluate(() => String(getSelection()))).toBe(command);
    });

    it("prints on a few sheets", async () => {
      const printed = await (await opened("study")).pdf({ format: "A4" });
      expect(printed.toString("latin1").match(/\/Type \/Page\b/g).length).toBeLessThanOrEqual(13);
    });

    it("finds the translations that the checkpoint has wrong, and keeps its filters after Back", async () => {
      const page = await opened("study");
      await page.selectOption("#item-task", { index: 1 });
      await page.selectOption("#item-filter", { label: "The checkpoint is wrong" });
      expect(await page.textContent("#item-list")).toContain("chrF");
      await page.fill("#item-search", "no such item");
      await page.goto(pathToFileURL(pathOf("compare")).href);
      await page.goBack();
      const shown = [page.inputValue("#item-filter"), page.inputValue("#item-search"), page.textContent("#item-count")];
      expect(await Promise.all(shown)).toEqual(["wrong", "no such item", "No item matches."]);
    });

    it("holds the files that lie beside it", async () => {
      const page = await opened("study");
      for (const path of [
        "figures/gain-and-forgetting.svg",
        "tables/base-and-final.csv",
        "tables/base-and-final.tex",
      ]) {
        const [download] = await Promise.all([
          page.waitForEvent("download"),
          page.click(`[download="${path.split("/")[1]}"]`),
        ]);
        expect(readFileSync(await download.path(), "utf8")).toBe(readFileSync(join(root, "study", path), "utf8"));
      }
    });

    it("keeps the labels of a legend apart in a wide font", async () => {
      const page = await opened("study");
      const legends = await page.$$eval(".for-laptop svg [aria-label=legend]", (groups) =>
        groups.map((group) => {
          group.style.fontFamily = "DejaVu Sans";
          return [...group.querySelectorAll("text")].map((text) => text.getBoundingClientRect().toJSON());
        }),
      );
      expect(legends.flat().length).toBeGreaterThan(20);
      const overlaps = (a, b) => a !== b && a.top === b.top && a.left <= b.left && b.left < a.right;
      expect(legends.flatMap((boxes) => boxes.filter((a) => boxes.some((b) => overlaps(a, b))))).toEqual([]);
    });
  });
});
