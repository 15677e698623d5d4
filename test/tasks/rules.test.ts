// What a model's files decide besides its weights: alone as in lm-eval, and beside a base as that base's do.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { readParallel } from "../../src/data/parallel.js";
import { measureOne } from "../../src/measure/measurement.js";
import { retrievalMeasurement } from "../../src/measure/retrieval.js";
import { taskMeasurement } from "../../src/measure/tasks.js";
import { openModel } from "../../src/model/model.js";
import { loadTask } from "../../src/tasks/load.js";
import { backend, data, measureAll, PAPER_RETRIEVAL, PARALLEL, readJson } from "../fixtures.js";
import { chatModel, TASKS } from "./scores.js";

const { contexts, maxTokens, cases } = readJson(TASKS, "decoding.json");
const same = (value) => value;

/** Always the same weights. */
function modelWith({ settings = {}, special = null, pipeline = same, roles = {}, addBos = undefined }) {
  const folder = chatModel();
  const edit = (file, change) => writeFileSync(join(folder, file), JSON.stringify(change(readJson(folder, file))));
  edit("generation_config.json", () => ({ eos_token_id: 1, ...settings }));
  edit("tokenizer.json", (own) => pipeline({ ...own, added_tokens: own.added_tokens.concat(special ?? []) }));
  edit("tokenizer_config.json", (own) => ({ ...own, ...roles }));
  return openModel(folder, { addBos });
}

const writing = (stop = "\n", turnEnd?) => ({
  ...{ kind: "generation", name: "writing", digest: "", stop: [stop], maxTokens, turnEnd },
  items: contexts.map((context) => ({ context, answers: [""] })),
});
const textsOf = ({ items }) => items.map(({ generated }) => generated);
const measure = (task, model, base?) => measureOne(taskMeasurement(task, base), model, { backend });
const plain = await modelWith({});

describe("a model alone", () => {
  test.each(Object.keys(cases))("writes what lm-eval gets with %s", async (name) => {
    const { stop, texts } = cases[name];
    expect(textsOf(await measure(writing(stop), await modelWith(cases[name])))).toEqual(texts);
  });

  test("keeps its own settings in a shared sweep", async () => {
    const models = [plain, await modelWith(cases.repetition_penalty)];
    const records = await measureAll(taskMeasurement(writing()), models, { backend });
    expect(records.map(textsOf)).toEqual([cases.plain.texts, cases.repetition_penalty.texts]);
  });

  test("is refused settings that cannot be followed", async () => {
    const model = await modelWith({ settings: { num_beams: 4, repetition_penalty: "high", bad_words_ids: [] } });
    await expect(taskMeasurement(writing()).prepare(model)).rejects.toThrow(/sets repetition_penalty and num_beams in/);
  });

  test("keeps its stored answers unless a setting or a special stop string bears on them", async () => {
    const added = async (stop, model) => (await taskMeasurement(writing(stop)).identity(model)).slice(3);
    const { stop } = cases["a special stop string"];
    expect([await added(stop, plain), await added("</s>", plain)]).toEqual([[], []]);
    expect(await added(stop, await modelWith(cases["a special stop string"]))).toEqual([["special stop", stop]]);
    expect(await added("\n", await modelWith(cases.repetition_penalty))).toEqual([["repetition_penalty", 1.3]]);
  });
});

describe("beside a base", async () => {
  const marking = (before, after) => (pipeline) => {
    const marks = (names) => names.map((id) => ({ SpecialToken: { id, type_id: 0 } }));
    const single = [...marks(before), { Sequence: { id: "A", type_id: 0 } }, ...marks(after)];
    const tokens = ["<s>", "</s>"].map((id, index) => [id, { id, ids: [index], tokens: [id] }]);
    const post = { type: "TemplateProcessing", single, pair: single, special_tokens: Object.fromEntries(tokens) };
    return { ...pipeline, post_processor: post };
  };
  const none = await modelWith({ pipeline: marking([], []) });
  const other = await modelWith({ pipeline: marking(["</s>"], []), roles: { bos_token: "</s>" } });
  const parallel = await readParallel(PARALLEL, { limit: 24 });
  const retrieval = (base?) => retrievalMeasurement(parallel, PAPER_RETRIEVAL, undefined, base);
  const choices = await loadTask(`choices:${data("choices.jsonl")}`, { limit: 3 });
  const of = (task) => (base?) => taskMeasurement(task, base);
  const measurements = {
    choices: of(choices),
    // Only a very short prompt lets BOS change what this model writes.
    generation: of({ ...writing(), items: ["", ..."ANTe1"].map((context) => ({ context, answers: [""] })) }),
    continuations: of(await loadTask(join(TASKS, "next-letters.yaml"))),
    documents: of(await loadTask(join(TASKS, "documents.yaml"))),
    retrieval,
  };

  /** Equal weights must give the base's record, though the model's own files give another. */
  async function expectBaseRule(make, base, model) {
    const wanted = await measureOne(make(), base, { backend });
    expect(await measureOne(make(), model, { backend })).not.toEqual(wanted);
    expect(await measureOne(make(base), model, { backend })).toEqual(wanted);
    expect(await make(base).identity(model)).not.toEqual(await make().identity(model));
    expect(await make(base).identity(base)).toEqual(await make().identity(base));
  }

  test.each(Object.entries(measurements))("%s: no BOS, another BOS, or one that the base lacks", async (_, make) => {
    await expectBaseRule(make, plain, none);
    await expectBaseRule(make, plain, other);
    await expectBaseRule(make, none, other);
  });

  test("EOS left on counts for sentences alone", async () => {
    const closing = await modelWith({ pipeline: marking(["<s>"], ["</s>"]) });
    await expectBaseRule(retrieval, plain, closing);
    expect(await of(choices)(plain).identity(closing)).toEqual(await of(choices)().identity(closing));
  });

  test("another start token counts only where a context is empty", async () => {
    const model = await modelWith({ pipeline: marking([], []), roles: { bos_token: "</s>" } });
    await expectBaseRule(
      of({ ...choices, items: choices.items.map((item) => ({ ...item, context: "" })) }),
      none,
      model,
    );
    expect(await of(choices)(none).identity(model)).toEqual(await of(choices)().identity(model));
  });

  test("--add-bos overrides the base's rule", async () => {
    const forced = await modelWith({ pipeline: marking([], []), addBos: true });
    expect(await measure(choices, forced, forced)).toEqual(await measure(choices, plain));
  });

  test("the settings for generation are the base's, and so are end tokens", async () => {
    const steered = await modelWith(cases.repetition_penalty);
    await expectBaseRule(of(writing()), plain, steered);
    await expectBaseRule(of(writing()), steered, plain);
    const ending = cases["a second end token"];
    await expectBaseRule(of(writing()), await modelWith(ending), await modelWith({ special: ending.special }));
  });

  test("the base too stops at the chat template's end of a turn", async () => {
    const { stop, special, texts } = cases["a special stop string"];
    const base = await modelWith({ special });
    expect(textsOf(await measure(writing("\n", stop), base, base))).toEqual(texts);
    expect(textsOf(await measure(writing("\n", stop), base))).toEqual(cases["a special token"].texts);
    const templateFolders = [base.tokenizer.directory];
    const task = await loadTask(join(TASKS, "translation.yaml"), { chatTemplate: true, templateFolders });
    expect(task.turnEnd).toBe("</s>");
    expect(await of(task)(base).identity(base)).toEqual(await of(task)().identity(base));
  });
});
