import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { evaluate } from "../../src/index.js";
import { expectClose, FINAL, FIXTURES, readJson, where } from "../fixtures.js";
import { scratchFolder } from "../scratch.js";

export const TASKS = join(FIXTURES, "tasks");
export const scores = JSON.parse(
  readFileSync(process.env.CPTSCOPE_TEST_SCORES ?? join(TASKS, "reference.json"), "utf8"),
);

/** A model of the study, with room for the harness's longest answers, and a chat template. */
export function chatModel(source = FINAL) {
  const folder = scratchFolder();
  cpSync(source, folder, { recursive: true });
  cpSync(join(TASKS, "chat_template.jinja"), join(folder, "chat_template.jinja"));
  const config = { ...readJson(folder, "config.json"), max_position_embeddings: scores.positions };
  writeFileSync(join(folder, "config.json"), JSON.stringify(config));
  return folder;
}

const model = process.env.CPTSCOPE_TEST_MODEL ?? chatModel();

function expectAlike(actual, expected) {
  if (typeof expected === "number") expectClose(Number(actual), expected, 1e-3 * Math.max(1, Math.abs(expected) / 10));
  else if (!Array.isArray(expected)) expect(actual).toEqual(expected);
  else {
    expect(actual).toHaveLength(expected.length);
    for (const [index, own] of expected.entries()) expectAlike(actual[index], own);
  }
}

/** Every response, every item's value and every metric. Where the harness logs an item's texts, the responses cover it. */
export async function expectHarnessScores(task, expected, settings = {}) {
  const result = await evaluate({ model, task, ...settings, ...where });
  const usual = result.kind === "choice" ? ["acc_norm"] : [];
  expect(new Set(Object.keys(result.metrics))).toEqual(new Set([...Object.keys(expected.metrics), ...usual]));
  expect(result.items).toHaveLength(expected.items.length);
  for (const [index, { responses, values }] of expected.items.entries()) {
    const item = result.items[index];
    if (result.kind === "choice")
      expectAlike(
        item.logLikelihoods,
        responses.map(([value]) => value),
      );
    else expectAlike(item.responses ?? [item.generated], responses);
    for (const [name, value] of Object.entries(values)) {
      if (result.kind === "graded" || !Array.isArray(value)) expectAlike(item.values[name], value);
    }
  }
  for (const [name, value] of Object.entries(expected.metrics)) {
    expectAlike(result.metrics[name], value);
    expect(result.intervals[name].low).toBeLessThanOrEqual(result.metrics[name]);
    expect(result.intervals[name].high).toBeGreaterThanOrEqual(result.metrics[name]);
  }
  return result;
}
