import { cpSync, existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { parse } from "csv-parse/sync";
import { parseHTML } from "linkedom";
import { afterEach, beforeAll, describe, expect, it, vi } from "vitest";
import { analyse } from "../../src/commands/study/analyse.js";
import { writeReport } from "../../src/commands/study/page/write.js";
import { InputError } from "../../src/support/errors.js";
import { range } from "../../src/support/lists.js";
import { expectClose } from "../fixtures.js";
import { scratchFolder } from "../scratch.js";
import { HOSTILE, hostileResults, smallRecords, smallResults } from "./studies.js";

async function written(results, folder = scratchFolder()) {
  const page = readFileSync(await writeReport(results, folder), "utf8");
  const read = (path) => readFileSync(join(folder, path), "utf8");
  const { document } = parseHTML(page);
  return {
    results,
    folder,
    page,
    read,
    document,
    textOf: (selector) => document.querySelector(selector).textContent,
    rows: (path) => parse(read(path), { columns: true }),
    list: (subfolder) => readdirSync(join(folder, subfolder)).sort(),
  };
}

const BASIC = { controls: "basic", tasks: [], steps: [100] };

afterEach(() => vi.restoreAllMocks());

describe("a full study", () => {
  let report: Awaited<ReturnType<typeof written>>;
  beforeAll(async () => {
    report = await written(smallResults());
  });

  it("opens with the user's model, and then gives the paper's claims, each sentence once", () => {
    const { findings, verdicts, recommendation } = report.results;
    const sections = [...report.document.querySelectorAll("section")].map(({ id }) => id);
    expect(sections.slice(0, 3)).toEqual(["overview", "claims", "swaps"]);
    expect(report.textOf("#next-step")).toContain("cptscope repair models/base run/checkpoint-400 --keep gle=");
    expect(report.textOf("#advice")).toContain(recommendation.trainCommand);
    const rows = report.rows("tables/verdicts.csv");
    expect(rows.map(({ Claim, Verdict }) => [Claim, Verdict])).toEqual(
      verdicts.map(({ title, verdict }) => [title, verdict]),
    );
    const reasons = rows.map(({ Reason }) => Reason).join(" ");
    for (const sentence of verdicts.flatMap(({ explanation }) => explanation.split(/(?<=\.) (?=\p{Lu})/u)))
      expect(reasons.split(sentence)).toHaveLength(2);
    expect(findings[0]).toBe(
      "Training improved Irish loss, topics, questions and retrieval, and worsened English loss.",
    );
    for (const text of findings) expect(report.textOf("body").split(text)).toHaveLength(2);
  });

  it("gives every score in one long table", () => {
    const { step, scores, swaps } = report.results.checkpoints.at(-1);
    const rows = report.rows("scores.csv");
    const final = rows.filter((row) => Number(row.step) === step && row.outcome === "loss:eng");
    expect(final.map(({ variant }) => variant)).toEqual(["cpt", ...swaps.map(({ variant }) => variant)]);
    const expected = [scores, ...swaps.map((swap) => swap.scores)].map((own) => own["loss:eng"]);
    for (const column of ["value", "low", "high"])
      expectClose(
        final.map((row) => Number(row[column])),
        expected.map((score) => score[column]),
        1e-12,
      );
    expect(new Set(rows.map(({ step }) => step))).toEqual(new Set(["0", "100", "200", "400"]));
  });

  it("links every saved figure and table from a caption, and nothing else", () => {
    const links = [...report.document.querySelectorAll("figcaption a, .caption a")].map((link) => {
      const name = link.getAttribute("download");
      return `${name.endsWith(".svg") ? "figures" : "tables"}/${name}`;
    });
    const files = ["figures", "tables"].flatMap((folder) => report.list(folder).map((name) => `${folder}/${name}`));
    expect(links.sort()).toEqual(files);
    expect(report.list(".").filter((name) => name.endsWith(".csv"))).toEqual([
      "correlations.csv",
      "drift.csv",
      "layers.csv",
      "scores.csv",
      "swaps.csv",
    ]);
  });

  it("saves the paper's figures with their legends", () => {
    const legends = {
      "layer-swaps-retrieval": ["Checkpoint", "Hub swap", "Random swap", "Base model", "Chance"],
      "layer-swaps-topics": ["Hub swap", "Majority class"],
      "layer-swaps-loss-gle": ["Hub swap", "bits per byte"],
      "drift-attention-ffn": ["Attention", "FFN"],
      "component-swaps-retrieval": ["Attention swap", "FFN swap"],
    };
    for (const [name, labels] of Object.entries(legends)) {
      for (const label of labels) expect(report.read(`figures/${name}.svg`)).toContain(`${label}</text>`);
    }
  });

  it("draws each swap's own scores in its own colour", () => {
    for (const [figure, variant, colour] of [
      ["layer", "hub", "#0072b2"],
      ["layer", "random", "#d55e00"],
      ["component", "ffn", "#009e73"],
    ]) {
      const dots = report.document.querySelectorAll(
        `#figure-${figure}-swaps-topics .for-laptop g[fill="${colour}"] title`,
      );
      const scores = report.results.checkpoints.map(({ step, swaps }) => {
        const { value } = swaps.find((swap) => swap.variant === variant).scores.topics;
        return `${step}: ${(100 * value).toPrecision(3)}`;
      });
      expect([...dots].map((title) => title.textContent.split(" at ")[1])).toEqual(scores);
    }
  });

  it("tabulates swaps in the units that the headers name", () => {
    const { scores, parameters } = report.results.checkpoints.at(-1).swaps.find(({ variant }) => variant === "random");
    const rowOf = (name) => report.rows(`tables/final-swaps-${name}.csv`).find(({ Model }) => Model === "Random swap");
    const expected = {
      "Accuracy (%)": 100 * scores.topics.value,
      "Change (points)": 100 * scores.topics.change.value,
      "Change (points) low": 100 * scores.topics.change.low,
      "Gain kept (%) high": 100 * scores.topics.gainRetained.high,
      "Macro-F1": scores.topics.macroF1,
      "Top choice (%)": 100 * scores.topics.mostPredictedShare,
    };
    for (const [column, value] of Object.entries(expected))
      expect(Number(rowOf("topics")[column])).toBeCloseTo(value, 9);
    expect(Number(rowOf("loss-gle")["Change (bits per byte)"])).toBeCloseTo(scores["loss:gle"].change.value, 9);
    const defined = report.rows("tables/swap-definitions.csv").find(({ Swap }) => Swap === "Random swap");
    expect(Number(defined.Parameters)).toBe(parameters);
  });

  it("puts each of the four swaps in its cell of the grid", () => {
    const { swaps } = report.results.checkpoints.at(-1);
    const cells = report
      .rows("tables/component-grid.csv")
      .filter((row) => Object.values(row).some((cell) => /retrieval/i.test(cell)))
      .flatMap((row) => [row["Interface: change"], row["Hub: change"]]);
    for (const [index, kind] of ["attention", "attention-hub", "ffn-interface", "ffn-hub"].entries()) {
      expect(Number(cells[index])).toBeCloseTo(
        100 * swaps.find(({ variant }) => variant === kind).scores.retrieval.change.value,
        9,
      );
    }
  });

  it("removes what a smaller report lacks, and only its own files", async () => {
    const folder = scratchFolder();
    cpSync(report.folder, folder, { recursive: true });
    const theirs = ["figures/mine.svg", "tables/mine.csv", "notes.txt"];
    for (const path of theirs) writeFileSync(join(folder, path), "mine");
    const manifest = JSON.parse(readFileSync(join(folder, ".report-files.json"), "utf8"));
    manifest.files.push("figures/../notes.txt");
    writeFileSync(join(folder, ".report-files.json"), JSON.stringify(manifest));

    const [again, fresh] = [await written(smallResults(BASIC), folder), await written(smallResults(BASIC))];
    expect(again.page).toBe(fresh.page);
    expect(again.list("figures")).toEqual([...fresh.list("figures"), "mine.svg"].sort());
    expect(again.list("tables")).toEqual([...fresh.list("tables"), "mine.csv"].sort());
    for (const path of theirs) expect(again.read(path)).toBe("mine");
  });
});

describe("a study that lacks something", () => {
  function unchangedResults() {
    const study = smallRecords({ ...BASIC, gain: 0, noise: 0, drift: () => 0, targetNeurons: 0 });
    study.checkpoints[0].weightsDigest = study.base.weightsDigest;
    return analyse({ ...study, trainingLog: [] });
  }
  const cases = {
    "controls, tasks and further checkpoints": [
      () => smallResults(BASIC),
      ["--controls full", "--task TASK", "at least three checkpoints"],
    ],
    "any change, neurons or log": [
      unchangedResults,
      ["no verdicts", "No neuron is specific to Irish", "trainer_state.json"],
    ],
    "a layer above the rest": [
      () => smallResults({ ...BASIC, controls: "full", gain: 2, hub: range(6) }),
      ["no hub to swap"],
    ],
  };

  it.each(Object.keys(cases))("says so when it lacks %s", async (name) => {
    const warn = vi.spyOn(console, "warn");
    const [resultsOf, phrases] = cases[name];
    const { page, textOf } = await written(resultsOf());
    for (const phrase of phrases) expect(textOf("main")).toContain(phrase);
    expect(page.slice(0, page.lastIndexOf("<script>"))).not.toMatch(/NaN|undefined|Infinity|\[object|null/);
    expect(warn).not.toHaveBeenCalled();
  });

  it("carries “no hub found” into the saved figures and tables", async () => {
    const { results, read } = await written(smallResults({ flat: true, tasks: [] }));
    expect(results.hub.hubFound).toBe(false);
    const figures = ["retrieval-by-layer", "layer-swaps-retrieval", "window-sweep-retrieval", "drift-interface-hub"];
    const tables = ["final-swaps-retrieval", "component-grid", "window-ranks", "drift-ways", "correlations"];
    for (const name of figures) expect(read(`figures/${name}.svg`)).toMatch(/no hub found/i);
    for (const name of tables) expect(read(`tables/${name}.csv`)).toMatch(/no hub found/);
  });

  it("keeps a lone spike when it thins a long log", async () => {
    const log = range(50_000).map((step) => ({
      step,
      loss: null,
      learningRate: null,
      gradientNorm: step === 12_347 ? 90 : 1,
    }));
    const { read, folder } = await written({ ...smallResults(BASIC), training: { log, spikes: [] } });
    expect(read("figures/gradient-norm.svg")).toContain(">80</text>");
    expect(read("figures/gradient-norm.svg").length).toBeLessThan(30_000);
    expect(existsSync(join(folder, "figures/training-loss.svg"))).toBe(false);
  });
});

it("keeps hostile text as text in every file, under safe and distinct names", async () => {
  const { document, list, read, textOf } = await written(hostileResults());
  expect(textOf("h1")).toBe(HOSTILE.study);
  expect(document.querySelectorAll("script:not([type]), img, [onload], [onerror]")).toHaveLength(1);
  expect(list("figures")).toEqual(
    expect.arrayContaining(["layer-swaps-cmd-script.svg", "layer-swaps-cmd-script-2.svg"]),
  );
  for (const name of [...list("figures"), ...list("tables")]) expect(name).toMatch(/^[a-z0-9-]+\.(svg|csv|tex)$/);
  for (const name of list("figures")) expect(read(`figures/${name}`)).not.toMatch(/<(script|b|img)\b/);

  const csvFiles = [
    "swaps.csv",
    "correlations.csv",
    ...list("tables")
      .filter((name) => name.endsWith(".csv"))
      .map((name) => `tables/${name}`),
  ];
  const cells = csvFiles.flatMap((path) => parse(read(path)).flat());
  expect(cells).toEqual(
    expect.arrayContaining([HOSTILE.task, HOSTILE.label, HOSTILE.language, HOSTILE.model].map((text) => `'${text}`)),
  );
  expect(cells.filter((cell) => /^[=+\-@]/.test(cell) && Number.isNaN(Number(cell)))).toEqual([]);
  expect(read("tables/models.tex").replaceAll("\\allowbreak{}", "")).toContain("\\textbackslash{}input\\{x\\}\\%\\_");
});

it("gives the Python that freezes what the advice names", async () => {
  const { results, textOf } = await written(smallResults({ ...BASIC, noise: 0.005, sentences: 600, documents: 60 }));
  expect(textOf("#advice")).toContain(results.recommendation.transformersCode.trimEnd());
});

it("refuses a file where it needs a folder", async () => {
  const folder = scratchFolder();
  writeFileSync(join(folder, "figures"), "");
  await expect(writeReport(smallResults(BASIC), folder)).rejects.toThrow(InputError);
});

it("calls a worsening a worsening, and an improvement an improvement", async () => {
  const page = readFileSync(await writeReport(smallResults({ documents: 60 }), scratchFolder()), "utf8");
  const [table] = /id="table-final-swaps-loss.eng".*?<\/table>/s.exec(page);
  expect(table).toContain("Forgetting undone is");
  expect(table).toMatch(/<td class="text good"[^>]*>improved</);
});

it("calls a gain a gain where one swap's fraction of it has no interval, and gives it as the figure does", async () => {
  const results = smallResults(BASIC);
  const score = results.checkpoints[0].swaps.find(({ variant }) => variant === "random").scores["loss:gle"];
  const kept = 100 * score.gainRetained.value;
  score.gainRetained = null;
  const { textOf, rows } = await written(results);
  expect(textOf("#table-final-swaps-loss-gle")).toContain("Gain kept is 100%");
  const row = rows("tables/final-swaps-loss-gle.csv").find(({ Model }) => Model === "Random swap");
  expect([Number(row["Gain kept (%)"]), row["Gain kept (%) low"]]).toEqual([expect.closeTo(kept, 9), ""]);
  expect(textOf("#figure-swaps-ranked")).toContain(`${Math.round(kept)}%`);
});

it.each([
  ["chrf", true, [12, 70, 49], [20, 90, 10], [true, false, true]],
  ["word_perplexity", false, [12, 70, 49], [20, 60, 49], [false, true, false]],
])("tells the browser which answers are wrong by their %s", async (name, higherIsBetter, own, ofBase, wrong) => {
  const results = smallResults({ ...BASIC, tasks: ["questions"], items: 3 });
  results.outcomes.find(({ id }) => id === "questions").metric = { name, isAccuracy: false, higherIsBetter };
  for (const [index, { answers }] of results.tasks[0].items.entries()) {
    for (const [model, answer] of Object.entries(answers)) answer.score = (model === "base" ? ofBase : own)[index];
  }
  const [{ items }] = JSON.parse((await written(results)).textOf("#browser script"));
  expect(items.map(({ isWrong }) => isWrong)).toEqual(wrong);
});
