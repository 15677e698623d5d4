import { parse } from "csv-parse/sync";
import fc from "fast-check";
import { parseHTML } from "linkedom";
import { expect, it } from "vitest";
import { summarise } from "../../src/commands/study/page/write.js";
import { COUNT, POINTS, quantity, SIGNIFICANT, show, unitFor } from "../../src/report/numbers.js";
import { html, printable, withFileNames } from "../../src/report/sections.js";
import { formatCsv, tableAsCsv, tableAsLatex } from "../../src/report/table-files.js";
import { renderText } from "../../src/report/text.js";
import { HOSTILE, hostileResults, smallResults } from "./studies.js";

const awkwardText = fc.string({
  unit: fc.constantFrom(..."<>&\"'=+-@\t\r\n,;\\{}%#/. aAé中\u0000\u001b\u202e", "&amp;"),
});
const seeded = { seed: 1, numRuns: 200 };

it("gives any text back unchanged from an element or an attribute", () => {
  fc.assert(
    fc.property(awkwardText, (text) => {
      const element = parseHTML(html`<p title="${text}">${text}</p>`.source).document.querySelector("p");
      expect([element.textContent, element.title]).toEqual([printable(text), printable(text)]);
    }),
    seeded,
  );
});

it("guards formulas in CSV text, and leaves numbers alone", () => {
  fc.assert(
    fc.property(awkwardText, fc.integer(), (text, number) => {
      const guarded = "=+-@\t\r".includes(text[0]) ? `'${text}` : text;
      expect(parse(formatCsv({ columns: [text, "n"], rows: [[text, number]] }))).toEqual([
        [guarded, "n"],
        [guarded, `${number}`],
      ]);
    }),
    seeded,
  );
});

it("gives distinct, safe file names to any exhibits", () => {
  fc.assert(
    fc.property(fc.array(awkwardText), (names) => {
      const [{ content }] = withFileNames([
        { content: names.map((name) => ({ kind: "figure", name: `swaps-${name}` })) },
      ]);
      expect(new Set(content.map(({ name }) => name)).size).toBe(names.length);
      for (const { name } of content) expect(name).toMatch(/^[a-z0-9-]{1,70}$/);
    }),
    seeded,
  );
});

it("names the files of other scripts by their letters, whatever their order", () => {
  const content = ["中文", "한", "Català", "हि"].map((name) => ({ kind: "table", name: `loss-${name}` }));
  const names = withFileNames([{ content }])[0].content.map(({ name }) => name);
  expect(names).toEqual(["loss-4e2d-6587", "loss-1112-1161-11ab", "loss-catala", "loss-939-93f"]);
});

it.each([
  ["time", [0.208, 0.05], "ms", "208"],
  ["time", [12, 4000], "hours", "0.00333"],
  ["time", [2.5, undefined], "s", "2.50"],
  ["memory", [15 * 2 ** 20], "MB", "15.0"],
])("gives %s of %j in a unit that suits it", (ladder, values, name, first) => {
  const unit = unitFor(ladder, values);
  expect([unit.name, show(values[0], unit)]).toEqual([name, first]);
});

it("writes a table as CSV and as LaTeX", () => {
  const table = {
    title: "Title\n\\input{x}",
    caption: "Caption.",
    columns: ["Model", "Change (%)"],
    rows: [
      ["[a_b] & ~$", quantity({ value: -0.07, low: -0.1234, high: 0.02 }, POINTS)],
      ["c", null],
    ],
  };
  expect(tableAsCsv(table)).toBe("Model,Change (%),Change (%) low,Change (%) high\n[a_b] & ~$,-7,-12.34,2\nc,,,\n");
  const lines = tableAsLatex(table).split("\n");
  expect(lines[0]).toBe(String.raw`% Title \input{x}. Caption.`);
  expect(lines.filter((line) => line.includes("tabularnewline"))).toEqual([
    String.raw`\raggedright Model & \raggedleft Change (\%) \tabularnewline`,
    String.raw`\raggedright {[}a\_b{]} \& \textasciitilde{}\$ & \raggedleft $-$7.0 {[}$-$12.3,~+2.0{]} \tabularnewline`,
    String.raw`\raggedright c & \raggedleft -- \tabularnewline`,
  ]);
});

it("shows no negative zero, and no small number as zero", () => {
  expect([show(-0.2, COUNT), show(-1e-5, POINTS), show(-0.0000123456, SIGNIFICANT)]).toEqual(["0", "0.0", "−1.23e−5"]);
});

it("summarises a study by its table, its health and its next step alone", () => {
  const results = smallResults({ documents: 60 });
  const [table, health, next, ...rest] = renderText(summarise(results)).split("\n\n");
  expect(table).toMatch(/^Base against final.*Irish loss.*better.*English loss.*worse/s);
  const { action, reason, command } = results.nextStep;
  expect([health, next, rest]).toEqual(["Health: not checked.", `Next step\n${action}\n${reason}\n${command}`, []]);
});

it("lets no control character reach the terminal", () => {
  const results = hostileResults();
  results.checkpoints.at(-1).name = HOSTILE.notice;
  const summary = renderText(summarise(results));
  expect(summary).toContain("\\u001b[2J\\u202e");
  expect(summary.replaceAll("\n", "")).not.toMatch(/[\p{Cc}\u202e]/u);
});
