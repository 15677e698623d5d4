import { parse } from "csv-parse/sync";
import fc from "fast-check";
import { parseHTML } from "linkedom";
import { expect, it } from "vitest";
import { withFileNames } from "../../src/report/exhibits.js";
import { html, printable } from "../../src/report/markup.js";
import { COUNT, POINTS, quantity, SIGNIFICANT, show } from "../../src/report/numbers.js";
import { summarise } from "../../src/report/summary.js";
import { formatCsv, tableAsCsv, tableAsLatex } from "../../src/report/table-files.js";
import { hostileResults, smallResults } from "./studies.js";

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
      const [{ blocks }] = withFileNames([
        { blocks: names.map((name) => ({ kind: "figure", name: `swaps-${name}` })) },
      ]);
      expect(new Set(blocks.map(({ name }) => name)).size).toBe(names.length);
      for (const { name } of blocks) expect(name).toMatch(/^[a-z0-9-]{1,70}$/);
    }),
    seeded,
  );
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
  expect(tableAsLatex(table)).toBe(String.raw`% Title \input{x}. Caption.
% Needs \usepackage{booktabs}.
\begin{tabular}{lr}
\toprule
Model & Change (\%) \\
\midrule
{[}a\_b{]} \& \textasciitilde{}\$ & $-$7.0 {[}$-$12.3, +2.0{]} \\
c & -- \\
\bottomrule
\end{tabular}
`);
});

it("shows no negative zero, and no small number as zero", () => {
  expect([show(-0.2, COUNT), show(-1e-5, POINTS), show(-0.0000123456, SIGNIFICANT)]).toEqual(["0", "0.0", "−1.23e−5"]);
});

it("summarises the findings, the verdicts and the recommendation", () => {
  const results = smallResults();
  const summary = summarise(results);
  for (const text of [...results.findings, results.recommendation.trainCommand]) expect(summary).toContain(text);
  for (const { verdict, title } of results.verdicts) expect(summary).toMatch(new RegExp(`${verdict} +${title}`));
  expect(summarise({ ...results, findings: ["One."], verdicts: [], recommendation: null })).toBe("Findings\n  - One.");
});

it("lets no control character reach the terminal", () => {
  const summary = summarise(hostileResults());
  expect(summary).toContain("\\u001b[2J\\u202e");
  expect(summary.replaceAll("\n", "")).not.toMatch(/[\p{Cc}\u202e]/u);
});
