import { readFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { InputError } from "../../src/support/errors.js";
import { loadTask } from "../../src/tasks/load.js";
import { compileTemplate } from "../../src/tasks/template.js";
import { fixture } from "./samples.js";

const reference = JSON.parse(readFileSync(fixture("prompts.json"), "utf8"));

describe("against lm-evaluation-harness", () => {
  test.each(reference.tasks)("$scheme $path with $shots shots", async ({ scheme, path, shots, items }) => {
    expect((await loadTask(scheme + fixture(path), { shots })).items).toMatchObject(items);
  });

  test.each(reference.templates)("the template %j", (template, text) => {
    expect(compileTemplate(template, "template")(reference.row, "the row")).toBe(text);
  });
});

test.each([
  ["{{absent}}", /"absent" is not defined/],
  ["{{map.absent}}", /"absent" is not defined/],
  ["{{words[9]}}", /not defined/],
  ["{{word + n}}", /3 is not text/],
  ["{{word|title}}", /"title" is not supported/],
  ["{{word|regex_replace('a', 'b')}}", /"regex_replace" is not supported/],
  ["{{word.split(sep='.')}}", /by position/],
  ["{{n ~ 1.0}}", /whole floats/],
  ["{{word", /cannot be used/],
  ["{% macro f() %}{{f()}}{% endmacro %}{{f()}}", /macros/],
  ["{% for i in range(10 ** 9) %}{% endfor %}", /at most 10000/],
  ["{% for i in range(9999) %}{% for j in range(9999) %}{% endfor %}{% endfor %}", /limit/],
  [`{% set s = word %}${"{% set s = s ~ s %}".repeat(40)}`, /limit/],
  [`{% set s = words %}${"{% set s = [s, s] %}".repeat(60)}`, /limit/],
  [`{% set s = word %}${"{% set s = s.replace('', s) %}".repeat(6)}`, /limit/],
  [`{{${"(".repeat(9000)}1${")".repeat(9000)}}}`, /cannot be used/],
  ["x".repeat(20_001), /limit for a template/],
])("template %# is refused", (template, message) => {
  const render = () => compileTemplate(template, "template")(reference.row, "the row");
  expect(render).toThrow(InputError);
  expect(render).toThrow(message);
});
