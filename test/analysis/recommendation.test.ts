import { execFileSync } from "node:child_process";
import { expect, it } from "vitest";
import { parse } from "yaml";
import { analyse } from "../../src/commands/study/analyse.js";
import { syntheticRecords } from "./synthetic.js";

function recommend(options, change = () => {}) {
  const study = syntheticRecords({ layerCount: 6, hub: [2, 3], steps: [100], noise: 0.005, ...options });
  change(study);
  return { study, ...analyse(study).recommendation };
}

/** By mergekit's rule: the first filter that the name contains gives the weight. */
function tensorsFromBase({ study, mergekitRecipe }) {
  const { models } = parse(mergekitRecipe);
  expect(models[1].model.model.path).toBe(study.base.source);
  return Object.keys(study.checkpoints[0].drift.tensors).filter((name) => {
    const weights = models.map(
      ({ parameters }) => parameters.weight.find(({ filter = "" }) => name.includes(filter)).value,
    );
    expect(weights.toSorted()).toEqual([0, 1]);
    return weights[1] === 1;
  });
}

it("freezes the largest swap that did no harm", () => {
  const found = recommend({ lost: ({ kind, layers }) => Number(kind === "embeddings" || layers[0] < 2) });
  expect(found.selector).toBe("layers@0-1+embeddings+final-norm");
  expect(found.parameters).toBe(found.study.parameters.total - 4 * found.study.parameters.layer);
  expect(found.explanation).toContain("harm to topics and questions is not ruled out");
  expect(found.explanation).toContain("what is needed, not what would suffice");
  expect(found.explanation).not.toContain("It trains no FFN");
  expect(tensorsFromBase(found)).toEqual(
    Object.keys(found.study.checkpoints[0].drift.tensors).filter((name) => /layers\.[2-5]\./.test(name)),
  );
});

it("says why it passes over the swap that the ranking puts first", () => {
  const lost = ({ kind }) => ({ attention: 0, hub: 0.03 })[kind] ?? 1;
  const smaller = recommend({ controls: "basic", tasks: [], lost });
  expect(smaller.frozen).toBe("layers@2-3");
  const { total, attention } = smaller.study.parameters;
  const left = Number((100 * (1 - (4 * attention) / total)).toFixed(1));
  expect(smaller.explanation).toContain("The largest swap that passed is “Hub swap”");
  expect(smaller.explanation).toContain(
    `starts with “Attention swap”, but that would leave ${left}% of the parameters`,
  );

  const harmful = recommend({ controls: "basic", lost }, ({ base, checkpoints: [{ swaps }] }) => {
    swaps.find(({ kind }) => kind === "attention").tasks = base.tasks;
  });
  expect(harmful.explanation).toContain(
    "starts with “Attention swap”, but that did not clearly stay within the margin",
  );
  const agreeing = recommend({ controls: "basic", lost: ({ kind }) => Number(kind !== "hub") });
  expect([agreeing.frozen, agreeing.explanation.includes("The ranking")]).toEqual(["layers@2-3", false]);
});

it("advises self-replay in the next step only where its train command has it", () => {
  const slight = recommend({ margin: 0.1 });
  expect(slight.forgotten).toEqual(["loss:eng"]);
  expect(`${slight.trainCommand} ${analyse(slight.study).nextStep.reason}`).not.toContain("--self-replay");
});

it("freezes one component of some layers", () => {
  const found = recommend({ lost: ({ kind }) => Number(kind !== "ffn-hub") });
  expect(found.selector).toBe("layers@0-1,4-5+attention@2-3+norms@2-3+embeddings+final-norm");
  const frozen = Object.keys(found.study.checkpoints[0].drift.tensors).filter(
    (name) => !found.parameterPatterns.some((pattern) => new RegExp(pattern).test(name)),
  );
  expect(frozen).toEqual(tensorsFromBase(found));
  expect(found.transformersCode).toContain(`== ${found.parameters},`);
  expect(found.parameterShare).toBeCloseTo(1 - (2 * found.study.parameters.ffn) / found.study.parameters.total, 12);
  expect(tensorsFromBase(found).map((name) => /layers\.\d\.\w+/.exec(name)[0])).toEqual(
    ["2", "2", "2", "3", "3", "3"].map((layer) => `layers.${layer}.mlp`),
  );
});

it("locates a change that is confined to known layers", () => {
  const found = recommend({
    lost: () => 1,
    drift: (component, layer) => Number(component === "attention" && layer === 1),
  });
  expect(found).toMatchObject({ selector: "attention@1+embeddings+final-norm", mergekitRecipe: null });
  expect(found.explanation).toContain("It trains no FFN");
});

it("does not take a sweep that skipped the tasks over a swap that failed them", () => {
  const found = recommend({ lost: ({ kind, layers }) => Number(kind === "embeddings" || layers[0] < 2) }, (study) => {
    study.checkpoints[0].swaps.find(({ kind }) => kind === "hub").tasks = study.base.tasks;
  });
  expect(found.selector).toBe("layers@0-2+embeddings+final-norm");
});

it.each([
  ["every swap harms", { lost: () => 1 }],
  ["training gained nothing", { gain: 0 }],
])("narrows nothing where %s", (_, options) => {
  const found = recommend(options);
  expect(found).toMatchObject({ selector: null, parameterShare: 1, mergekitRecipe: null });
  expect(found.trainCommand).not.toContain("--only");
});

it("gives the reason in place of a recipe that mergekit is not known to follow", () => {
  const found = recommend({}, (study) => Object.assign(study, { mergekitObstacle: "There is no recipe." }));
  expect(found).toMatchObject({ mergekitRecipe: null, mergekitObstacle: "There is no recipe." });
});

it("names an adapter, a Hub revision and a changed vocabulary as mergekit does", () => {
  const { mergekitRecipe } = recommend({}, (study) => {
    Object.assign(study, { adapterComponents: ["attention", "ffn"], sameVocabulary: false });
    study.base.source = "org/model@step1000";
    study.checkpoints[0].source = "/runs/a+b@c";
  });
  const adapted = { model: { path: "org/model", revision: "step1000" }, lora: { path: "/runs/a+b@c" } };
  expect(parse(mergekitRecipe)).toMatchObject({ base_model: adapted, tokenizer: { source: adapted } });
});

it.skipIf(process.platform === "win32")("keeps users' text as text in the command and the recipe", () => {
  const text = "it's $(echo run) `echo run`; *\n\"#: no";
  const found = recommend({}, (study) => {
    study.base.source = text;
    study.settings = { text: { gle: `~/${text}` }, out: "my study/" };
  });
  const words = execFileSync("sh", ["-c", `printf '%s\\0' ${found.trainCommand}`], { encoding: "utf8" }).split("\0");
  expect(words).toEqual([
    ...["cptscope", "train", "--base", text, "--text", "gle=CORPUS", "--only", found.selector],
    ...[
      "--steps",
      "100",
      "--batch",
      "4",
      "--window",
      "256",
      "--lr",
      "0.0005",
      "--self-replay",
      "0.2",
      "--out",
      "my study-retrained",
      "",
    ],
  ]);
  expect(tensorsFromBase(found).length).toBeGreaterThan(0);
});

/** Gives every model a third language, with the loss that `bitsOf` names for its kind of variant. */
function addThai(study, bitsOf) {
  const models = [
    { kind: "base", loss: study.base.loss },
    { ...study.checkpoints[0], kind: "cpt" },
    ...study.checkpoints[0].swaps,
  ];
  for (const { kind, loss } of models) {
    const { bytes, tokens } = loss.gle;
    loss.tha = { bytes, tokens, nats: bytes.map((count, at) => count * Math.LN2 * bitsOf(kind) * (1 + (at % 5) / 50)) };
  }
}

const onlyAttentionIsSafe = { lost: ({ kind }) => Number(kind !== "attention") };

it.each([
  ["learned", 3],
  ["left as it was", 1.5],
])("does not freeze what another language needs, which training %s", (_, before) => {
  const withHarm = (harm) =>
    recommend(onlyAttentionIsSafe, (study) =>
      addThai(study, (kind) => (kind === "base" ? before : kind === "attention" ? 1.5 * (1 + harm) : 1.5)),
    );
  expect(withHarm(0.33).selector).toBeNull();
  const slight = withHarm(0.02);
  expect(slight.selector).not.toBeNull();
  expect(slight.explanation).toMatch(/It worsened [^.]*Thai loss/);
});

it.each([
  ["a selector", onlyAttentionIsSafe],
  ["none", { lost: () => 1 }],
])("names what was forgotten, and replays it, beside %s", (_, options) => {
  const found = recommend(options);
  expect(found.forgotten).toEqual(["loss:eng"]);
  const { reason, command } = analyse(found.study).nextStep;
  expect(reason).toMatch(/--add and the base's chat model. If you train again, add --self-replay 0.2/);
  expect(command).toMatch(/ --keep gle=\S+ --out /);
  expect(found.explanation).toContain("Training also worsened English loss.");
  expect(found.trainCommand).toMatch(/--text gle=CORPUS --(only|steps) .* --self-replay 0.2 --out/);
});

it("names a further forgotten language, of which the base may write little", () => {
  const found = recommend({}, (study) => addThai(study, (kind) => (kind === "base" ? 1 : 1.5)));
  expect(found.trainCommand).toMatch(/tha=CORPUS --mix gle=4 tha=1 .* --self-replay 0.2/);
  expect(analyse(found.study).nextStep.command).toMatch(/ --restore tha=\S+ --out /);
});

it("repeats a run's own self-replay, and says to raise it", () => {
  const found = recommend({}, (study) => Object.assign(study.run.settings, { selfReplay: 0.1 }));
  expect(found.trainCommand.match(/--self-replay \S+/g)).toEqual(["--self-replay 0.1"]);
  expect(analyse(found.study).nextStep.reason).toContain("If you train again, raise --self-replay");
});

/** A study in which no language's loss rose, and one check of health is not fine. */
function withCheck(id, status, files = "fine") {
  return recommend({}, (study) => {
    const [final] = study.checkpoints;
    for (const model of [final, ...final.swaps]) model.loss = { ...model.loss, eng: study.base.loss.eng };
    const check = (own) => ({ status: own, base: 0, value: 1, low: 1, high: 1, harm: 1, isJudged: true, text: "" });
    const model = { name: final.name, ok: status !== "broken", checks: { files: check(files), [id]: check(status) } };
    const outcomes = [{ id, kind: id, label: id, n: 9, chance: null, majority: null }];
    final.health = { ok: model.ok, best: null, outcomes, models: [{ ...model, answers: [] }] };
  });
}

it.each([
  ["copying", "worse", "add --self-replay 0.2"],
  ["forgetting", "broken", "add --self-replay 0.2"],
  ["stopping", "broken", "use running text"],
])("advises a repair where %s alone is %s", (id, status, prevention) => {
  const found = withCheck(id, status);
  const reason = expect.stringContaining(`If you train again, ${prevention}`);
  expect(analyse(found.study).nextStep).toMatchObject({ kind: "repair", reason });
  expect(found.trainCommand.includes("--self-replay")).toBe(id !== "stopping");
});

it("advises no repair of broken files, or of a sound model", () => {
  expect(analyse(withCheck("copying", "broken", "broken").study).nextStep.action).toMatch(/^Mend the files/);
  const sound = withCheck("copying", "fine");
  expect(analyse(sound.study).nextStep).toMatchObject({ kind: "freeze", reason: expect.stringContaining("--add") });
  expect(sound.trainCommand).not.toContain("--self-replay");
});

it("keeps the run's mix, and does not replay a language that the run had", () => {
  const found = recommend({}, (study) => Object.assign(study.run, { mix: { eng: 100, gle: 250 } }));
  expect(found.trainCommand).toContain("--mix eng=1 gle=2.5 ");
  expect(found.explanation).toContain("The run did train on English");
});

it("invents no length or settings for a run that records none", () => {
  const found = recommend({}, (study) =>
    Object.assign(study, { hasSteps: false, run: { settings: {}, mix: {}, isFromLog: true } }),
  );
  expect(found.trainCommand).toContain("--steps STEPS --self-replay");
  expect(found.explanation).toMatch(/in place of STEPS.*add --lr, --batch and --window/);
});
