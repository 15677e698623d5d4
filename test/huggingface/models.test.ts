import { existsSync, readdirSync, readFileSync, readlinkSync, rmSync, writeFileSync } from "node:fs";
import { join, posix, win32 } from "node:path";
import fc from "fast-check";
import { describe, expect, test, vi } from "vitest";
import { HubUnreachableError } from "../../src/huggingface/http.js";
import { listRevisions, resolveModelFolder } from "../../src/huggingface/models.js";
import { staysInside } from "../../src/huggingface/repository.js";
import { InputError } from "../../src/support/errors.js";
import { recordNotices } from "../../src/support/reporter.js";
import { scratchFolder } from "../scratch.js";
import { startHub } from "./server.js";

const model = { "config.json": "{}", "tokenizer.json": "tokens", "model.safetensors": "weights" };
const index = (...shards) => JSON.stringify({ weight_map: Object.fromEntries(shards.entries()) });
const sharded = {
  "config.json": "{}",
  "model.safetensors.index.json": index("a.safetensors", "b.safetensors", "a.safetensors"),
  "a.safetensors": "a",
  "b.safetensors": "b",
};
const namesIn = (folder) => readdirSync(folder).sort();
const failureOf = (source, options) => resolveModelFolder(source, options).catch((error) => error);

describe("local paths", () => {
  test("a folder is itself, and a file is not a folder", async () => {
    const folder = scratchFolder();
    writeFileSync(join(folder, "config.json"), "{}");
    expect(await resolveModelFolder(folder)).toBe(folder);
    await expect(resolveModelFolder(join(folder, "config.json"))).rejects.toThrow(/is a file/);
  });

  test.each(["./runs/x", "/runs/x", "runs", "runs/a/x", "a/b@../../x"])("%s is not sought on the Hub", async (path) => {
    const hub = await startHub();
    await expect(resolveModelFolder(path)).rejects.toThrow(`no such folder: ${path}`);
    expect(hub.requests).toEqual([]);
  });

  test("a path that could be a Hub name gets both answers", async () => {
    await startHub();
    await expect(resolveModelFolder("runs/step-9")).rejects.toThrow(
      /no such folder: runs\/step-9.*Hugging Face has no model/,
    );
  });
});

describe("what is fetched", () => {
  test("the layout is Python's", async () => {
    const hub = await startHub();
    const commit = hub.publish("lab/tiny", model);
    const root = join(hub.home, "hub", "models--lab--tiny");
    const folder = await resolveModelFolder("lab/tiny");
    expect(folder).toBe(join(root, "snapshots", commit));
    expect(readFileSync(join(root, "refs", "main"), "utf8")).toBe(commit);
    // What "git hash-object" gives for "{}".
    expect(readlinkSync(join(folder, "config.json"))).toBe("../../blobs/9e26dfeeb6e641a33dae4961196235bdb965b21b");
    expect(readFileSync(join(folder, "model.safetensors"), "utf8")).toBe("weights");
    expect(namesIn(join(root, "blobs"))).toHaveLength(3);
  });

  test.each([
    [
      { ...model, "trainer_state.json": "{}" },
      { "pytorch_model.bin": "old", "optimizer.pt": "", "onnx/m.onnx": "" },
    ],
    [
      { ...sharded, "README.md": "card" },
      { "model.safetensors": "stale", "consolidated.safetensors": "copy" },
    ],
    [{ "config.json": "{}", "pytorch_model.bin.index.json": index("a.bin"), "a.bin": "a" }, { "args.bin": "" }],
    [{ "adapter_config.json": "{}", "adapter_model.safetensors": "a", "merges.txt": "" }, { "adapter_model.bin": "" }],
  ])("one set of weights and the small files: %#", async (wanted, unwanted) => {
    (await startHub()).publish("lab/tiny", { ...unwanted, ...wanted });
    expect(namesIn(await resolveModelFolder("lab/tiny"))).toEqual(Object.keys(wanted).sort());
  });

  test("weights can wait", async () => {
    (await startHub()).publish("lab/tiny", model);
    expect(namesIn(await resolveModelFolder("lab/tiny", { weights: false }))).toEqual([
      "config.json",
      "tokenizer.json",
    ]);
    expect(namesIn(await resolveModelFolder("lab/tiny"))).toContain("model.safetensors");
  });

  test("revisions share unchanged files, and a moved branch is followed", async () => {
    const hub = await startHub();
    hub.publish("lab/tiny", model);
    await resolveModelFolder("lab/tiny");
    hub.publish("lab/tiny", { ...model, "model.safetensors": "later" }, { revision: "stage/step 2" });
    const commit = hub.publish("lab/tiny", { ...model, "model.safetensors": "later" });
    hub.requests.length = 0;
    for (const source of ["lab/tiny@stage/step 2", "lab/tiny", `lab/tiny@${commit}`]) {
      expect(readFileSync(join(await resolveModelFolder(source), "model.safetensors"), "utf8")).toBe("later");
    }
    expect(hub.requests.filter(({ url }) => url.includes("/resolve/"))).toHaveLength(1);
  });

  test("HF_HUB_CACHE comes before HF_HOME", async () => {
    const [hub, cache] = [await startHub(), scratchFolder()];
    hub.publish("lab/tiny", model);
    vi.stubEnv("HF_HUB_CACHE", cache);
    expect(await resolveModelFolder("lab/tiny")).toContain(join(cache, "models--lab--tiny"));
  });

  // biome-ignore lint/suspicious/noTemplateCurlyInString: this is the shell's form
  const braced = "${STORE}/${LAB}s";
  test.each([
    ["HF_HOME", "$STORE/hf", "hf/hub"],
    ["HF_HUB_CACHE", braced, "ours"],
    ["HF_HUB_CACHE", "$STORE/$NOT_SET", "$NOT_SET"],
  ])("variables in %s=%s are expanded", async (variable, value, expected) => {
    const [hub, store] = [await startHub(), scratchFolder()];
    const commit = hub.publish("lab/tiny", model);
    for (const [name, own] of Object.entries({ STORE: store, LAB: "our", [variable]: value })) vi.stubEnv(name, own);
    expect(await resolveModelFolder("lab/tiny")).toBe(join(store, expected, "models--lab--tiny/snapshots", commit));
  });

  test("gpt2 has no owner, and is cached under that name as in Python", async () => {
    const hub = await startHub();
    const commit = hub.publish("openai-community/gpt2", model);
    hub.intercept = ({ url }, response) =>
      !url.includes("openai-community") &&
      url.includes("/gpt2/") &&
      !!response.writeHead(307, { location: url.replace("/gpt2/", "/openai-community/gpt2/") }).end();
    const folder = await resolveModelFolder("gpt2");
    expect(folder).toBe(join(hub.home, "hub/models--gpt2/snapshots", commit));
    expect(readFileSync(join(folder, "model.safetensors"), "utf8")).toBe("weights");
  });

  test("every chat template is fetched", async () => {
    const templates = { "chat_template.json": "{}", "additional_chat_templates/tool_use.jinja": "tools" };
    (await startHub()).publish("lab/tiny", { ...model, ...templates });
    const folder = await resolveModelFolder("lab/tiny");
    for (const [name, text] of Object.entries(templates)) expect(readFileSync(join(folder, name), "utf8")).toBe(text);
  });

  test.each([
    [{ "config.json": "{}", "model.gguf": "" }, /lacks the weights/],
    [{ "step1/config.json": "{}" }, /lacks config.json/],
    [{ ...sharded, "model.safetensors.index.json": index("../c.safetensors") }, /does not give 0 a plain file name/],
    [{ ...model, "../../outside": "" }, /not a safe path/],
  ])("an unusable repository is refused: %#", async (files, pattern) => {
    (await startHub()).publish("lab/tiny", files);
    await expect(resolveModelFolder("lab/tiny")).rejects.toThrow(pattern);
  });

  test.each([
    ["/revision/", { sha: "../../outside" }],
    ["/tree/", ["config.json", "model.safetensors"].map((path) => ({ type: "file", path, size: 2, oid: "../../x" }))],
  ])("a path in place of a hash writes nothing: %s", async (route, answer) => {
    const hub = await startHub();
    hub.publish("lab/tiny", model);
    hub.intercept = (request, response) => request.url.includes(route) && response.end(JSON.stringify(answer));
    expect(await failureOf("lab/tiny")).toBeInstanceOf(InputError);
    expect(namesIn(hub.home)).toEqual([]);
  });

  test("an accepted path stays inside its folder", () => {
    const path = fc.string({ unit: fc.constantFrom("..", ".", "/", "\\", "C:", "a", " ") }).filter(staysInside);
    fc.assert(
      fc.property(path, (path) => [posix, win32].every((os) => os.resolve("/r", path).includes(`${os.sep}r${os.sep}`))),
      { seed: 3 },
    );
  });
});

describe("access", () => {
  test("a gated model says what to do, with and without a token", async () => {
    const hub = await startHub();
    hub.publish("lab/tiny", model, { gatedBy: "hf_right" });
    await expect(resolveModelFolder("lab/tiny")).rejects.toThrow(`terms at ${hub.url}/lab/tiny and set HF_TOKEN`);
    vi.stubEnv("HF_TOKEN", "hf_wrong");
    await expect(resolveModelFolder("lab/tiny")).rejects.toThrow(/gated.*account that owns your token/);
  });

  test.each(["variable", "file"])("the token from a %s reaches the Hub and not the storage", async (place) => {
    const hub = await startHub();
    hub.publish("lab/tiny", model, { gatedBy: "hf_right" });
    writeFileSync(join(hub.home, "token"), place === "file" ? "hf_right\n" : "hf_wrong");
    if (place === "variable") vi.stubEnv("HF_TOKEN", "hf_right");
    await resolveModelFolder("lab/tiny");
    const stored = hub.requests.filter(({ url }) => url.startsWith("/storage/"));
    expect(stored.map(({ headers }) => headers.authorization)).toEqual([undefined]);
  });

  test("a malformed token is not quoted", async () => {
    await startHub();
    vi.stubEnv("HF_TOKEN", "hf_se\ncret");
    const { message } = await failureOf("lab/tiny");
    expect(message).toMatch(/token in HF_TOKEN has a space/);
    expect(message).not.toContain("hf_se");
  });

  test("a wrong revision is not an unreachable Hub", async () => {
    (await startHub()).publish("lab/tiny", model);
    const error = await failureOf("lab/tiny@step9");
    expect(error.message).toMatch(/no branch, tag or commit "step9"/);
    expect(error).not.toBeInstanceOf(HubUnreachableError);
  });
});

describe("without the Hub", () => {
  const outages = {
    "offline mode": () => vi.stubEnv("HF_HUB_OFFLINE", "1"),
    "no connection": (hub) => hub.stop(),
    "a silent server": (hub) => {
      vi.stubEnv("HF_HUB_ETAG_TIMEOUT", "0.1");
      hub.intercept = () => true;
    },
    "a firewall": (hub) => Object.assign(hub, { intercept: (_, response) => response.writeHead(403).end() }),
    "a captive portal": (hub) => Object.assign(hub, { intercept: (_, response) => response.end("<html>") }),
  };

  test.each(Object.keys(outages))("%s: the cache serves what it has", async (outage) => {
    const [hub, reporter] = [await startHub(), recordNotices()];
    hub.publish("lab/tiny", sharded);
    const folder = await resolveModelFolder("lab/tiny");
    outages[outage](hub);
    const answers = await Promise.all([failureOf("lab/tiny", { reporter }), failureOf("lab/other")]);
    expect(answers).toEqual([folder, expect.any(HubUnreachableError)]);
    expect(reporter.notices).toHaveLength(outage === "offline mode" ? 0 : 1);
  });

  test("a snapshot with a shard gone serves only for its config, and is mended online", async () => {
    const hub = await startHub();
    hub.publish("lab/tiny", sharded);
    const folder = await resolveModelFolder("lab/tiny");
    rmSync(join(folder, readlinkSync(join(folder, "b.safetensors"))));
    vi.stubEnv("HF_HUB_OFFLINE", "1");
    hub.requests.length = 0;
    expect(await resolveModelFolder("lab/tiny", { weights: false })).toBe(folder);
    const error = await failureOf("lab/tiny");
    expect(error).toBeInstanceOf(HubUnreachableError);
    expect(error.message).toContain("lacks the shard b.safetensors");
    expect(hub.requests).toEqual([]);
    vi.stubEnv("HF_HUB_OFFLINE", "0");
    expect(existsSync(join(await resolveModelFolder("lab/tiny"), "b.safetensors"))).toBe(true);
  });

  test("revisions are the Hub's branches and tags, or else the cached ones", async () => {
    const [hub, reporter] = [await startHub(), recordNotices()];
    hub.publish("lab/tiny", model, { revision: "v1", isTag: true });
    for (const revision of ["main", "stage/step1"]) hub.publish("lab/tiny", model, { revision });
    expect(await listRevisions("lab/tiny")).toEqual(["main", "stage/step1", "v1"]);
    await resolveModelFolder("lab/tiny@stage/step1");
    vi.stubEnv("HF_HUB_OFFLINE", "1");
    expect(await listRevisions("lab/tiny", { reporter })).toEqual(["stage/step1"]);
    expect(reporter.notices).toEqual([expect.stringContaining("Only the cached revisions")]);
    await expect(listRevisions("lab/other")).rejects.toThrow(HubUnreachableError);
  });
});
