import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { compare } from "../../src/commands/compare/index.js";
import { comparisonContent } from "../../src/commands/compare/tables.js";
import { analyse } from "../../src/commands/study/analyse.js";
import { paperTables } from "../../src/commands/study/page/csv-tables.js";
import { formatCsv } from "../../src/report/table-files.js";
import { renderText } from "../../src/report/text.js";
import { InputError } from "../../src/support/errors.js";
import { syntheticRecords } from "../analysis/synthetic.js";
import { scratchFolder } from "../scratch.js";

const SWAPS = `model,task,step,variant,accuracy
A,retrieval,0,base,0.1
A,retrieval,1000,cpt,0.5
A,retrieval,1000,hub,0.6
A,retrieval,1000,random,0.1
A,retrieval,900,cpt,0.25
A,retrieval,900,hub,0.125
A,topics,1000,cpt,0.8
A,topics,1000,hub,0.4
A,topics,1000,random,0.2
`;
const TABLES = {
  swaps: SWAPS,
  drift: "model,step,attention,ffn\nA,1000,0.003,0.002\nA,900,0.001,0.002\n",
  layers: "model,layer,role\nA,0,interface\nA,2,hub\nA,1,hub\n",
  correlations: "table,model,x,y,r\n3,A,interface_drift,topics,0.9\n3,A,hub_drift,topics,-0.5\n",
};

function folderOf(changes = {}) {
  const folder = scratchFolder();
  for (const [name, text] of Object.entries({ ...TABLES, ...changes }))
    writeFileSync(join(folder, `${name}.csv`), text);
  return folder;
}

const SMALL = { layerCount: 4, hub: [1, 2], sentences: 100, items: 40, documents: 5 };

function tablesOf(results) {
  return folderOf(
    Object.fromEntries(Object.entries(paperTables(results)).map(([name, own]) => [name, formatCsv(own)])),
  );
}

it("names three averages, the points on each task and the worst task", async () => {
  const { runs, notices } = await compare([folderOf()]);
  const close = (value) => expect.closeTo(value, 9);
  expect(runs.A).toMatchObject({
    hub: [1, 2],
    finalChange: { hub: close((0.2 - 0.5) / 2), random: close((-0.8 - 0.75) / 2) },
    swaps: {
      hub: {
        meanOfRatios: close(((0.2 - 0.5) / 2 - 0.5) / 2),
        ratioOfMeans: close((0.725 / 0.75 - 1 - 0.5) / 2),
        tasks: { retrieval: { points: close(10), step: 1000, checkpoints: 2 }, topics: { points: close(-40) } },
        worstTask: "topics",
      },
    },
    // With one degree of freedom, t follows Cauchy's distribution.
    tests: { cptAgainstRandom: { t: close(5), pTwoSided: close((2 / Math.PI) * Math.atan(1 / 5)) } },
    drift: { step: 1000, attentionOverFfn: close(0.5), attentionLeads: 1, checkpoints: 2 },
  });
  expect(Object.keys(runs.A.swaps)).toEqual(["hub", "random"]);
  expect(notices).toEqual([]);
});

it("keeps runs of one name apart, and tests their correlations", async () => {
  const folders = ["0.8", "0.7", "0.3"].map((r) => folderOf({ correlations: TABLES.correlations.replace("-0.5", r) }));
  const comparison = await compare(folders);
  expect(Object.keys(comparison.runs)).toEqual(folders.map((folder) => `A (${folder})`));
  const [{ averages, firstLeads, pairedT, bca }] = comparison.correlations;
  expect([...averages, firstLeads, bca.value]).toEqual([0.9, 0.6, 3, 0.3].map((value) => expect.closeTo(value, 9)));
  expect(pairedT.t).toBeCloseTo(0.3 / Math.sqrt(0.07 / 3), 9);
  const text = renderText(comparisonContent(comparison));
  for (const words of ["-77.500%", "topics -50.0%", "one-sided p = 0.094, two-sided p = 0.19", "BCa bootstrap"]) {
    expect(text).toContain(words);
  }
});

it.each(["=cmd()", "__proto__", 'a,"b"\u001b[2J'])("reads back the tables of a study named %j", async (name) => {
  const results = analyse({ ...syntheticRecords(SMALL), name });
  const comparison = await compare([tablesOf(results)]);
  const [[runName, run]] = Object.entries(comparison.runs);
  expect([runName, run.hub]).toEqual([name, results.hub.hub]);
  expect(Object.keys(run.swaps.hub.tasks)).toEqual(["retrieval", "topics", "questions"]);
  expect(run.swaps.random.tasks.topics.final).toBeCloseTo(
    results.checkpoints[3].swaps[1].scores.topics.relativeChange,
    12,
  );
  expect(renderText(comparisonContent(comparison))).not.toContain("\u001b");
});

it.each([
  ["semicolons and decimal commas", SWAPS.replaceAll(",", ";").replaceAll(".", ",")],
  ["percentages and grouped steps", SWAPS.replaceAll(",0.5\n", ",50%\n").replaceAll("1000", '"1,000"')],
  ["a BOM, CRLF, capitals and a repeated row", `\uFEFF${SWAPS}A,topics,1000,HUB,0.4\n`.replaceAll("\n", "\r\n")],
])("reads %s as the clean file", async (_, swaps) => {
  const [clean, saved] = Object.values((await compare([folderOf(), folderOf({ swaps })])).runs);
  expect(saved.swaps).toEqual(clean.swaps);
});

it("says what it left out", async () => {
  const swaps = `${SWAPS.replace("1000,hub,0.6", "1000,hub,").replace("cpt,0.8", "cpt,0")}A,topics,5,hub,0.3\n`;
  const folder = folderOf({ swaps });
  const { runs, notices } = await compare([folder]);
  expect(runs.A.finalChange).toEqual({ hub: -0.5, random: -0.8 });
  expect(notices).toEqual([
    "A: left out 1 of its rows, which lack an accuracy.",
    "A: ratios on topics leave out the steps where cpt scores 0.",
    "A: the final figure for hub on retrieval is from step 900, not 1000.",
    "A: left out 1 of the steps of hub on topics, which lack a cpt row.",
  ]);
});

it.each(["catala\u0300", "run\u00a01"])(
  "reads the study %s from its results, as its tables would give it",
  async (name) => {
    const results = analyse({ ...syntheticRecords({ ...SMALL, flat: true }), name });
    const own = scratchFolder();
    writeFileSync(join(own, "results.json"), JSON.stringify(results));
    const { runs, notices } = await compare([own, tablesOf(results)]);
    const [stored, tabled] = Object.values(runs);
    const fallOf = (id) => results.base.scores[id].value - results.checkpoints.at(-1).scores[id].value;
    expect(stored).toMatchObject({ hubFound: false, gain: fallOf("loss:gle"), forgetting: -fallOf("loss:eng") });
    expect(tabled).toMatchObject({ hubFound: null, gain: null, swaps: stored.swaps, drift: stored.drift });
    expect(notices.join()).toContain("found no hub");
  },
);

it("falls back on the tables, with a notice, where results.json is not a study's", async () => {
  const folder = folderOf();
  writeFileSync(join(folder, "results.json"), '{"results": {}}');
  const { runs, notices } = await compare([folder]);
  expect([runs.A.hub, notices]).toEqual([[1, 2], [expect.stringContaining("Only the tables")]]);
});

it.each([
  ["A,topics,1000,hub,0.41", /row 10 below the header, gives .*0\.41.* but an earlier row gives .*0\.4/],
  ["A,topics,5,hub,41", /accuracy must be a number from 0 to 1, but it is "41"/],
  ["A,topics,1.000,hub,0.4", /ambiguous/],
  ["A,Topics,5,hub,0.4", /tasks named "topics" and "Topics"/],
  [",topics,5,hub,0.4", /model must be a name/],
])("refuses the row %s", async (row, message) => {
  const comparing = compare([folderOf({ swaps: `${SWAPS}${row}\n` })]);
  await expect(comparing).rejects.toThrow(InputError);
  await expect(comparing).rejects.toThrow(message);
});

it("refuses a folder given twice, a missing folder and a missing table", async () => {
  const folder = folderOf();
  await expect(compare([folder, `${folder}/.`])).rejects.toThrow("are the same folder");
  await expect(compare([join(folder, "none")])).rejects.toThrow("is not a folder");
  rmSync(join(folder, "drift.csv"));
  await expect(compare([folder])).rejects.toThrow("drift.csv is missing");
});
