import { execFileSync } from "node:child_process";
import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { swap } from "../../src/index.js";
import { hybridOf } from "../../src/model/hybrid.js";
import { openModel } from "../../src/model/model.js";
import { selectShares } from "../../src/model/selector.js";
import { expectClose, FAMILIES, firstLikeWhole, readJson, tokenLogProbabilities } from "../fixtures.js";
import { scratchFolder } from "../scratch.js";
import { RUNS_SLOW } from "../slow.js";
import { editedModel } from "../study/studies.js";

test.runIf(RUNS_SLOW)("in every family, a blend in memory equals its export loaded by transformers", async () => {
  const take = "all:0.3+attention@0+ffn@1:0.75+final-norm:0";
  const [ids] = readJson(FAMILIES, "llama/reference.json").ids;
  const bases = readdirSync(FAMILIES).map((name) => join(FAMILIES, name));
  const [exports, expected, firsts] = [[], [], []];
  for (const base of bases.filter((folder) => existsSync(join(folder, "config.json")))) {
    // Another type than the base's, so that the export holds a mix.
    const model = await editedModel(base, (_name, values) => ({
      values: values.map((value) => 0.9 * value),
      dtype: "F32",
    }));
    exports.push((await swap({ base, model, take, out: scratchFolder() })).out);
    const own = await openModel(model);
    const blend = hybridOf(await openModel(base), own, selectShares(own.architecture, take));
    const first = firstLikeWhole(own);
    firsts.push(first);
    expected.push((await tokenLogProbabilities(blend, ids)).slice(first));
  }
  const script = join(import.meta.dirname, "../../reference/load_export.py");
  const lines = execFileSync(process.env.CPTSCOPE_PYTHON ?? "python3", [script, ...exports, String(ids)], {
    encoding: "utf8",
    stdio: "pipe",
  });
  expect(exports.length).toBeGreaterThan(10);
  expectClose(
    lines
      .trim()
      .split("\n")
      .map((line, index) => JSON.parse(line).slice(firsts[index])),
    expected,
    1e-4,
  );
});
