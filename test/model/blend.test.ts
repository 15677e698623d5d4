// Blends and chat vectors, in memory and as folders.
import { cpSync, existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import { drift, evaluate, swap } from "../../src/index.js";
import { slotsOf } from "../../src/model/layout.js";
import { openModel } from "../../src/model/model.js";
import { selectorOfShares, selectShares } from "../../src/model/selector.js";
import { valuesOf } from "../checkpoint/layouts.js";
import { BASE, expectClose, FAMILIES, FINAL, RUN, TEXT, where } from "../fixtures.js";
import { scratchFolder } from "../scratch.js";
import { editedModel, extendedModel, reorderedModel } from "../study/studies.js";

const { architecture } = await openModel(BASE);
const { hiddenSize } = architecture;
const EARLY = join(RUN, "checkpoint-4");
const newFolder = () => join(scratchFolder(), "out");
const read = async (folder, name) => valuesOf((await openModel(folder)).tensors.get(name));
const lossOf = async (settings) =>
  (await evaluate({ text: { gle: TEXT.gle }, lossBytes: 300, ...where, ...settings })).loss.gle.value;

test("a share takes a part so far back, and a later part overrides an earlier one", async () => {
  const { out, tensors } = await swap({
    base: BASE,
    model: FINAL,
    take: "all:0.25+ffn@1-2:0+attention@4",
    out: newFolder(),
  });
  const shares = {
    "layers.0.mlp.up_proj.weight": 0.25,
    "layers.1.mlp.up_proj.weight": 0,
    "layers.4.self_attn.q_proj.weight": 1,
  };
  for (const [name, share] of Object.entries(shares)) {
    const [before, after] = [await read(BASE, name), await read(FINAL, name)];
    expectClose(
      await read(out, name),
      after.map((value, at) => value + share * (before[at] - value)),
      1e-7,
    );
  }
  expect(Object.keys(shares).map((name) => tensors[`model.${name}`])).toEqual(["blend", "model", "base"]);
});

test.each(["F32", "BF16", "F16"])(
  "a blend of %s models scores in memory as its export does, which keeps the type",
  async (dtype) => {
    const [base, model] = await Promise.all([BASE, FINAL].map((source) => editedModel(source, () => ({ dtype }))));
    const { out } = await swap({ base, model, take: "all:0.37", out: newFolder() });
    expect(await lossOf({ model: out })).toBeCloseTo(await lossOf({ base, model, take: "all:0.37" }), 6);
    expect((await openModel(out)).tensors.get("norm.weight").dtype).toBe(dtype);
    expect(await lossOf({ base, model, take: "all" })).toBe(await lossOf({ model: base }));
  },
);

test.each(["ffn:", "ffn:1.5", "ffn:-0.1", "ffn:0,5", "ffn:50%", "ffn:0.5@1", "ffn:0.5:0.5", "all@1"])(
  "%s is refused",
  (take) => {
    expect(() => selectShares(architecture, take)).toThrow(/blend factor from 0 to 1|takes no @/);
  },
);

test("only --take takes shares", async () => {
  await expect(drift({ base: BASE, model: FINAL, only: "ffn:0.5" })).rejects.toThrow(/only --take/);
});

test.each(["gpt2", "gemma3", "gpt-neox", "qwen2"])(
  "%s: a selector can give every tensor its own share",
  async (family) => {
    const { architecture: own } = await openModel(join(FAMILIES, family));
    const slots = slotsOf(own);
    const shares = fc.array(fc.constantFrom(0, 0.01, 0.5, 1), { minLength: slots.length, maxLength: slots.length });
    fc.assert(
      fc.property(shares, (given) => {
        const taken = selectShares(
          own,
          selectorOfShares(
            own,
            slots.map((slot, at) => ({ ...slot, share: given[at] })),
          ),
        );
        expect(slots.map(({ name }) => taken.find((slot) => slot.name === name)?.share ?? 0)).toEqual(given);
      }),
      { seed: 1, numRuns: 20 },
    );
  },
);

test("rows of a blend pair by token, and new rows stay", async () => {
  const model = await extendedModel(FINAL, ["ceart", "Dearbh"]);
  const { out, notices } = await swap({
    base: await reorderedModel(BASE, 50, 60),
    model,
    take: "all:1",
    out: newFolder(),
  });
  const rows = [
    ...(await read(BASE, "embed_tokens.weight")),
    ...(await read(model, "embed_tokens.weight")).slice(-2 * hiddenSize),
  ];
  expectClose(await read(out, "embed_tokens.weight"), rows, 1e-12);
  expect(notices.join()).toMatch(/The 2 tokens that .* lacks keep their rows/);
});

test("an export keeps its own generation config, chat template and tokenizer", async () => {
  const model = scratchFolder();
  cpSync(FINAL, model, { recursive: true });
  writeFileSync(join(model, "generation_config.json"), '{"top_p": 0.9}');
  writeFileSync(join(model, "chat_template.jinja"), "its own");
  const { out } = await swap({ base: BASE, model, add: EARLY, take: "ffn:0.5", out: newFolder() });
  for (const name of ["generation_config.json", "chat_template.jinja", "tokenizer.json", "tokenizer_config.json"]) {
    expect(readFileSync(join(out, name), "utf8"), name).toBe(readFileSync(join(model, name), "utf8"));
  }
});

test("a weight that is not finite is named, and nothing is written", async () => {
  const model = await editedModel(
    FINAL,
    (name, values) => void (name === "norm.weight" && values.fill(Number.NaN, 3, 4)),
  );
  const parent = scratchFolder();
  await expect(swap({ base: BASE, model, take: "all:0.5", out: join(parent, "out") })).rejects.toThrow(
    /not finite in norm\.weight/,
  );
  expect(readdirSync(parent)).toEqual([]);
  await expect(swap({ base: BASE, model, out: join(parent, "out") })).rejects.toThrow(/--take SELECTOR, --add MODEL/);
  expect(existsSync(join(parent, "out"))).toBe(false);
});
