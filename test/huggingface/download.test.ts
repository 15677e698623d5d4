import { execFile, spawnSync } from "node:child_process";
import { createHash } from "node:crypto";
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { expect, test, vi } from "vitest";
import { resolveModelFolder } from "../../src/huggingface/models.js";
import { recordNotices } from "../../src/support/reporter.js";
import { startHub } from "./server.js";

const weights = Buffer.from(Array.from({ length: 100_000 }, (_, index) => index % 251));
const hash = createHash("sha256").update(weights).digest("hex");

/** `faults` answer the first requests for the weights, in turn. */
async function hubWith(...faults) {
  const hub = await startHub();
  hub.publish("lab/tiny", { "config.json": "{}", "model.safetensors": weights });
  const ranges = [];
  hub.intercept = (request, response) => {
    if (!request.url.startsWith("/storage/")) return false;
    const fault = faults[ranges.push(request.headers.range) - 1];
    fault?.(response);
    return fault !== undefined;
  };
  return Object.assign(hub, { ranges, blobs: join(hub.home, "hub", "models--lab--tiny", "blobs") });
}

async function expectWholeWeights(options) {
  const folder = await resolveModelFolder("lab/tiny", options);
  expect(readFileSync(join(folder, "model.safetensors")).equals(weights)).toBe(true);
}

const endsEarly = (response) => response.end(weights.subarray(0, 30_000));

test("a download that ends early is resumed, and its progress adds up", async () => {
  const hub = await hubWith(endsEarly, (response) => response.writeHead(503).end());
  const bar = { total: 0, done: 0, finish: vi.fn(), advance: (units) => (bar.done += units) };
  await expectWholeWeights({ reporter: { progress: (_, total) => Object.assign(bar, { total }) } });
  expect(hub.ranges).toEqual([undefined, "bytes=30000-", "bytes=30000-"]);
  expect([bar.total, bar.done]).toEqual([100_002, 100_002]);
  expect(bar.finish).toHaveBeenCalledOnce();
});

test.each([
  ["a reset", (response) => response.write(weights.subarray(0, 10), () => response.destroy())],
  ["a stall", (response) => response.write(weights.subarray(0, 10))],
  ["wrong bytes", (response) => response.end(weights.toReversed())],
  ["too many bytes", (response) => response.end(Buffer.concat([weights, weights]))],
  ["a rate limit", (response) => response.writeHead(429, { "retry-after": "0" }).end()],
])("%s is tried again", async (_, fault) => {
  const hub = await hubWith(fault);
  vi.stubEnv("HF_HUB_DOWNLOAD_TIMEOUT", "1");
  await expectWholeWeights();
  expect(hub.ranges.length).toBeGreaterThan(1);
});

test("a server may ignore Range", async () => {
  const hub = await hubWith(endsEarly, (response) => response.end(weights));
  await expectWholeWeights();
  expect(hub.ranges).toEqual([undefined, "bytes=30000-"]);
});

test("bytes that stay wrong are refused and not kept", async () => {
  const wrong = (response) => response.end(weights.toReversed());
  const hub = await hubWith(wrong, wrong);
  await expect(resolveModelFolder("lab/tiny")).rejects.toThrow(/model.safetensors .* arrived damaged twice/);
  expect(readdirSync(hub.blobs).filter((name) => name.startsWith(hash))).toEqual([]);
});

test("the lock and the bytes of a process that died are taken over", async () => {
  const hub = await hubWith();
  mkdirSync(hub.blobs, { recursive: true });
  writeFileSync(join(hub.blobs, `${hash}.cptscope.incomplete`), weights.subarray(0, 500));
  const [module, lock] = [
    new URL("../../dist/support/lock.js", import.meta.url),
    join(hub.blobs, `${hash}.cptscope-lock`),
  ];
  const script = `import("${module}").then((own) => own.takeLock(process.argv[1])).then(() => process.kill(process.pid, 9))`;
  expect(spawnSync(process.execPath, ["--eval", script, lock]).signal).toBe("SIGKILL");
  await expectWholeWeights();
  expect(hub.ranges).toEqual(["bytes=500-"]);
});

test("two processes download a file once", async () => {
  const held = [];
  const hub = await hubWith((response) => held.push(response));
  const module = JSON.stringify(new URL("../../src/huggingface/models.ts", import.meta.url));
  const script = `import(${module}).then((hub) => hub.resolveModelFolder("lab/tiny")).then(console.log)`;
  const other = promisify(execFile)(process.execPath, ["--import", "tsx", "--eval", script]);
  await vi.waitUntil(() => held.length > 0, { timeout: 60_000 });
  // The other process holds the lock. It gets the rest only once this one has seen the first half on disk.
  held[0].write(weights.subarray(0, 50_000));
  const advance = () => held.pop()?.end(weights.subarray(50_000));
  await expectWholeWeights({ reporter: { progress: () => ({ advance, finish() {} }) } });
  expect((await other).stdout.trim()).toBe(await resolveModelFolder("lab/tiny"));
  expect(hub.ranges).toHaveLength(1);
});

test("a cache that cannot be written says so", async () => {
  const hub = await hubWith();
  writeFileSync(join(hub.home, "hub"), "a file in the way");
  await expect(resolveModelFolder("lab/tiny")).rejects.toThrow(/cannot be written .* set HF_HOME/);
});

test("an expired token is left out where none is needed, and is named where one is", async () => {
  const hub = await hubWith();
  vi.stubEnv("HF_TOKEN", "hf_expired");
  hub.intercept = ({ headers }, response) =>
    !!headers.authorization && !!response.writeHead(401, { "x-error-message": "Token has expired" }).end();
  await expectWholeWeights();
  hub.publish("lab/gated", { "config.json": "{}", "model.safetensors": "other" }, { gatedBy: "hf_valid" });
  await expect(resolveModelFolder("lab/private")).rejects.toThrow(/Token has expired.*renew HF_TOKEN/);
  await expect(resolveModelFolder("lab/gated")).rejects.toThrow(/expired/);
  await expect(resolveModelFolder("lab/tiny@none")).rejects.toThrow(/has no branch/);
});

test("a rate limit is waited out, as long as the server asks", async () => {
  await hubWith((response) => response.writeHead(429, { ratelimit: '"resolvers";r=0;t=1' }).end());
  const reporter = recordNotices();
  await expectWholeWeights({ reporter });
  expect(reporter.notices).toEqual([expect.stringContaining("waits 1 s")]);
});
