// The `health` command on the tiny run. The checks' own values are tested in test/scoring.
import { cpSync, existsSync, readdirSync, readFileSync, rmSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { health } from "../../src/index.js";
import { bulletList, tableOf } from "../../src/report/sections.js";
import { scalarWriter } from "../../src/report/tensorboard.js";
import { renderMarkdown } from "../../src/report/text.js";
import { run } from "../cli/command.js";
import { fileOf } from "../data/samples.js";
import { BASE, FINAL, FIXTURES, RUN, readJson, TEXT, where } from "../fixtures.js";
import { scratchFolder } from "../scratch.js";

/** One store serves all the calls. */
const out = scratchFolder();
const check = (settings, options?) => health({ base: BASE, out, ...where, ...settings }, options);

/** A step of the tiny run, with the weights of `source`. */
function addStep(folder, step, source = join(RUN, `checkpoint-${step}`)) {
  const own = join(folder, `checkpoint-${step}`);
  cpSync(join(RUN, `checkpoint-${step}`), own, { recursive: true });
  cpSync(join(source, "model.safetensors"), join(own, "model.safetensors"));
  return own;
}

test("a watch keeps deleted steps, names where a check broke, and appends to one file of events", async () => {
  const [folder, tensorboard] = [scratchFolder(), scratchFolder()];
  const first = addStep(folder, 4, BASE);
  const [seen, events] = [[], []];
  const onReport = ({ ok, models }) => {
    seen.push([ok, models.map(({ step, deleted }) => [step, !!deleted])]);
    events.push(readdirSync(tensorboard).map((name) => readFileSync(join(tensorboard, name), "latin1")));
    rmSync(first, { recursive: true, force: true });
    if (seen.length === 1) addStep(folder, 12);
  };
  const result = await check({ models: folder, watch: true, watchInterval: 0.02, tensorboard }, { onReport });
  expect(seen).toEqual([
    [true, [[4, false]]],
    [
      false,
      [
        [4, true],
        [12, false],
      ],
    ],
  ]);
  expect(result).toMatchObject({ best: "checkpoint-4", broke: { forgetting: { name: "checkpoint-12", step: 12 } } });
  expect(result.models[0].checks.forgetting).toMatchObject({ status: "fine", harm: 0 });
  expect(events[1]).toHaveLength(1);
  expect(events[1][0].startsWith(events[0][0])).toBe(true);
  expect(events[1][0].match(/health\/forgetting/g)).toHaveLength(2);
  expect(readJson(out, "health.json")).toEqual({ ...result, formatVersion: 1 });
  expect(readFileSync(join(out, "summary.md"), "utf8")).toMatch(
    /checkpoint-12 is broken.*Of the rest, none is the best/s,
  );
  expect(existsSync(join(out, "figures/forgetting.svg"))).toBe(true);
  expect((await check({ models: folder })).models).toEqual(result.models);
}, 60_000);

test("a limit is on the harm, as a percentage or a share", async () => {
  const { checks } = (await check({ models: FINAL })).models[0];
  const { value, base } = checks.forgetting;
  const harm = value / base - 1;
  const over = async (max) => (await check({ models: FINAL, max })).exceeded;
  expect(await over({ forgetting: `${Math.ceil(100 * harm)}%`, copying: "100", files: 0 })).toEqual([]);
  expect(await over({ forgetting: harm - 0.01 })).toMatchObject([{ check: "forgetting", harm: expect.closeTo(harm) }]);
}, 60_000);

test("files that are cut short are a result, in their place, and the exit code follows the last model", async () => {
  const folder = scratchFolder();
  truncateSync(join(addStep(folder, 4), "model.safetensors"), 2000);
  addStep(folder, 8, BASE);
  const flags = ["--out", out, "--threads", 1];
  const sound = await run(["health", BASE, folder, "--json", ...flags]);
  expect(sound.code).toBe(0);
  const { models, best } = JSON.parse(sound.stdout);
  expect([best, ...models.map(({ checks }) => checks.files.status)]).toEqual(["checkpoint-8", "broken", "fine"]);
  expect(readFileSync(join(out, "summary.md"), "utf8")).toMatch(/^- checkpoint-4: .*model\.safetensors.*--watch/m);
  const broken = await run(["health", BASE, FINAL, ...flags]);
  expect([broken.code, broken.stdout]).toEqual([1, expect.stringMatching(/^checkpoint-12 is broken \(.*forgetting/)]);
}, 60_000);

test("models without steps keep their order, also where one's name begins with another's", async () => {
  const folder = scratchFolder();
  const models = ["m10", "m2", "m1"].map((name) => join(folder, name));
  for (const model of models) cpSync(BASE, model, { recursive: true });
  truncateSync(join(models[0], "model.safetensors"), 2000);
  const result = await check({ models });
  expect([result.ok, ...result.models.map(({ name }) => name)]).toEqual([true, "m10", "m2", "m1"]);
});

test("steps up to a base from the run are left out, and a model that is not broken can pass a limit", async () => {
  const base = join(RUN, "checkpoint-8");
  const result = await check({ base, models: RUN, text: { eng: TEXT.eng }, lossBytes: 512, max: { forgetting: 0 } });
  expect(result.models.map(({ name, ok }) => [name, ok])).toEqual([["checkpoint-12", true]]);
  expect(result).toMatchObject({ ok: false, exceeded: [{ check: "forgetting", max: 0 }] });
  expect(result.models[0].checks["loss:eng"].value).toBeGreaterThan(0);
}, 60_000);

test("a text that is too short to fail a check is named", async () => {
  const { notices } = await check({ models: FINAL, text: { gle: fileOf("short.txt", "Tá\n") } });
  expect(notices.join()).toContain("gle gives only 1 passage");
});

test("the user's prompts are asked and their answers shown, also beside a text that is named chat", async () => {
  const [chat, prompts] = [join(scratchFolder(), "chat"), join(scratchFolder(), "prompts.txt")];
  cpSync(BASE, chat, { recursive: true });
  writeFileSync(join(chat, "chat_template.jinja"), "{% for m in messages %}{{ m.content }}\n{% endfor %}");
  writeFileSync(prompts, "\uFEFFCad é <b>sin</b>?\r\n\r\nWho are you?\r\n");
  const max = { "loops:chat": "100%", "loops:chat-text": "100%" };
  const { models } = await check({ models: FINAL, chat, prompts, text: { chat: TEXT.eng }, lossBytes: 512, max });
  expect(Object.keys(models[0].checks)).toEqual(expect.arrayContaining(Object.keys(max)));
  expect(models[0].answers.slice(-2).map(({ prompt }) => prompt)).toEqual(["Cad é <b>sin</b>?", "Who are you?"]);
  expect(readFileSync(join(out, "report.html"), "utf8")).toContain("Cad é &#60;b&#62;sin");
}, 60_000);

test("all that is wrong with the input is told before anything is written", async () => {
  const [fresh, prompts] = [join(scratchFolder(), "out"), join(scratchFolder(), "prompts.txt")];
  const max = { forgeting: "5%", forgetting: "5", copying: "5%", "loss:gle": "1%", "loops:chat": "1%" };
  await expect(check({ models: FINAL, max, out: fresh })).rejects.toThrow(
    /5 problems.*names forgeting.*takes a percentage.*number of nats.*names loss:gle.*no model has a chat template/s,
  );
  await expect(check({ models: scratchFolder(), out: fresh })).rejects.toThrow(/holds no model/);
  writeFileSync(prompts, "Why?\n".repeat(201));
  await expect(check({ models: FINAL, prompts, out: fresh })).rejects.toThrow(/over 200 prompts/);
  expect(existsSync(fresh)).toBe(false);
});

test("events are those that TensorBoard's own writer makes, and replace only our own", async () => {
  const { seconds, steps, bytes } = readJson(FIXTURES, "events.json");
  const folder = scratchFolder();
  for (const name of ["1.host.cptscope", "1.trainer"]) writeFileSync(join(folder, `events.out.tfevents.${name}`), "");
  const now = vi.spyOn(Date, "now").mockReturnValue(1000 * seconds);
  await scalarWriter(folder)(steps).finally(() => now.mockRestore());
  const names = readdirSync(folder).sort();
  expect(names).toEqual(["events.out.tfevents.1.trainer", expect.stringMatching(/cptscope$/)]);
  expect(readFileSync(join(folder, names[1]), "hex")).toBe(bytes);
});

test("users' text stays text in Markdown", () => {
  const table = tableOf({ name: "", title: "", caption: "" }, ["a|b\n<i>`c`"], { A: (text) => text });
  expect(renderMarkdown([bulletList("findings", ["1. [x](https://y) @z"]), "# *www.x*", ...table]).split("\n")).toEqual(
    [
      ...[String.raw`- 1\. \[x\](https\://y) @&#8288;z`, "", String.raw`\# \*www\.x\*`, ""],
      ...["| A |", "| --- |", "| a\\|b \\<i\\>\\`c\\` |"],
    ],
  );
});
