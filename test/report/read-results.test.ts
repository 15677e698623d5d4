import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { readResults } from "../../src/commands/study/results.js";
import { InputError } from "../../src/support/errors.js";
import { scratchFolder } from "../scratch.js";
import { smallResults } from "./studies.js";

const json = JSON.stringify(smallResults());

function folderWith(content) {
  const folder = scratchFolder();
  writeFileSync(join(folder, "results.json"), content);
  return folder;
}

function edited(edit) {
  const results = JSON.parse(json);
  edit(results);
  return folderWith(JSON.stringify(results));
}

it("reads back what a study wrote, with keys that it does not know", async () => {
  const folder = edited((results) => Object.assign(results, { later: 1 }));
  expect(await readResults(folder)).toEqual({ ...JSON.parse(json), later: 1 });
});

it.each([
  ["no folder", () => join(scratchFolder(), "nowhere"), /nowhere does not exist/],
  ["the file in place of its folder", () => join(folderWith(json), "results.json"), /is a file/],
  ["no results", scratchFolder, /results\.json is missing/],
  ["a file cut short", () => folderWith(json.slice(0, 999)), /results\.json is not valid JSON/],
  ["another tool's results", () => folderWith('{"results": {}}'), /no formatVersion/],
  ["a newer format", () => folderWith('{"formatVersion": 99}'), /format 99.*Update cptscope/],
  ["no checkpoints", () => edited((results) => results.checkpoints.splice(0)), /damaged at checkpoints/],
  [
    "a missing part",
    () => edited((results) => delete results.checkpoints[1].drift),
    /damaged at checkpoints\.1\.drift/,
  ],
  ["a missing score", () => edited((results) => delete results.base.scores.topics), /damaged at base.*"topics"/],
  [
    "a missing answer",
    () => edited((results) => delete results.tasks[0].items[3].answers.hub),
    /damaged at tasks\.0\.items\.3/,
  ],
  [
    "a missing class",
    () => edited((results) => results.tasks[0].confusion.labels.pop()),
    /damaged at tasks\.0\.confusion/,
  ],
])("explains %s", async (_, folderOf, message) => {
  const error = await readResults(folderOf()).catch((thrown) => thrown);
  expect(error).toBeInstanceOf(InputError);
  expect(error.message).toMatch(message);
});
