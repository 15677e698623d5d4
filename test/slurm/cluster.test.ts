// Needs a Slurm of its own, since it stops and starts the partition: see .ci/slurm.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, readdirSync, readFileSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, it } from "vitest";
import { startHub } from "../huggingface/server.js";
import { RUNS_SLOW } from "../slow.js";
import { AWKWARD, cptscope, PROGRAM, STUDY, studyFolder } from "./fixture.js";

const hasSlurm = process.env.SLURM_CONF?.includes("cptscope-slurm.");

it.runIf(RUNS_SLOW)("has a Slurm of its own", () => {
  expect(hasSlurm, "SLURM_CONF does not name a cluster that .ci/slurm started").toBe(true);
});

const slurm = (program, ...options) => execFileSync(program, options, { encoding: "utf8" }).trim();
const setPartition = (state) => slurm("scontrol", "update", "PartitionName=test", `State=${state}`);
const LOCAL = [...STUDY, "--name", `${AWKWARD}\nline`];
const ON_SLURM = [...LOCAL, "--executor", "slurm", "--partition", "test", "--time", "5", "--memory", "2GB"];
const resultsIn = (folder) => readFileSync(join(folder, "out/results.json"), "utf8");
const statuses = ({ steps }) => steps.map(({ status }) => status).join(" ");

function succeed(folder, flags) {
  const { status, stdout, stderr } = cptscope(folder, [...flags, "--json"]);
  expect(status, stderr).toBe(0);
  return JSON.parse(stdout);
}

const detach = (folder) => succeed(folder, [...ON_SLURM, "--detach"]);

/** Starts the command, and resolves once it waits for its jobs. */
async function startWaiting(cwd, flags = ON_SLURM) {
  const child = spawn(process.execPath, [PROGRAM, ...flags], { cwd, stdio: ["ignore", "ignore", "pipe"] });
  let stderr = "";
  const ended = once(child, "close").then(([status]) => ({ status, stderr }));
  const waiting = new Promise((resolve) =>
    child.stderr.on("data", (text) => {
      stderr += text;
      if (stderr.includes("Waiting for the jobs")) resolve(undefined);
    }),
  );
  await Promise.race([waiting, ended]);
  return { child, ended };
}

/** Checkpoints 4 and 8, with 12 set aside as one that training has yet to write. */
function growingStudy() {
  const folder = studyFolder();
  renameSync(join(folder, "run/checkpoint-12"), join(folder, "later"));
  return folder;
}

describe.runIf(RUNS_SLOW && hasSlurm)("on a real Slurm", { timeout: 300_000 }, () => {
  let local = "";
  beforeAll(() => {
    const folder = growingStudy();
    succeed(folder, LOCAL);
    local = resultsIn(folder);
  }, 120_000);
  afterAll(() => setPartition("UP"));

  it("gives a local run's results, whatever training adds meanwhile, and then has nothing to submit", async () => {
    const folder = growingStudy();
    setPartition("DOWN");
    const { ended } = await startWaiting(folder);
    renameSync(join(folder, "later"), join(folder, "run/checkpoint-12"));
    setPartition("UP");
    const { status, stderr } = await ended;
    expect(status, stderr).toBe(0);
    expect(resultsIn(folder)).toBe(local);

    renameSync(join(folder, "run/checkpoint-12"), join(folder, "later"));
    const again = detach(folder);
    expect(statuses(again)).toBe("done done done done done");
    expect(again.scripts).toEqual([]);
    rmSync(join(folder, "out/store"), { recursive: true });
    expect(statuses(succeed(folder, [...ON_SLURM, "--dry-run"]))).toBe("missing missing missing missing done");
  });

  it("reports a cancelled task, and submits only that and the report when repeated", async () => {
    const folder = growingStudy();
    setPartition("DOWN");
    const { steps } = detach(folder);
    const { ended } = await startWaiting(folder);
    slurm("scancel", steps[1].job);
    setPartition("UP");
    const { status, stderr } = await ended;
    expect(status, stderr).toBe(2);
    expect(stderr).not.toMatch(/ submitted +\d/);
    expect(stderr).toContain(`checkpoint-4 (${steps[1].job}) was cancelled`);
    expect(existsSync(join(folder, "out/results.json"))).toBe(false);

    const repeated = await (await startWaiting(folder)).ended;
    expect(repeated.status, repeated.stderr).toBe(0);
    expect(repeated.stderr.match(/^.*?(?= +submitted +\d)/gm)).toEqual(["checkpoint-4", "the report"]);
    expect(resultsIn(folder)).toBe(local);
  });

  it("downloads revisions and corpora at submission, so that no job asks the Hub", async () => {
    const [hub, folder] = [await startHub(), studyFolder()];
    const read = (...path) => readFileSync(join(folder, ...path));
    const filesOf = (model) =>
      Object.fromEntries(readdirSync(join(folder, model)).map((name) => [name, read(model, name)]));
    hub.publish("lab/model", filesOf("base"));
    hub.publish("lab/model", filesOf("run/checkpoint-4"), { revision: "step4" });
    // The second shard is never needed, so the jobs find only a part of this corpus.
    const shard = read("data/text-gle.txt").toString().repeat(100);
    hub.publish("datasets/oscar-corpus/mOSCAR", { "gle_Latn/1.txt": shard, "gle_Latn/2.txt": "Dia duit" });
    const byName = { base: "lab/model", run: "lab/model@step*", "gle=data/text-gle.txt": "gle=moscar:gle_Latn" };
    const named = (flags) => flags.map((flag) => byName[flag] ?? flag);

    setPartition("DOWN");
    const { ended } = await startWaiting(folder, named(ON_SLURM));
    const asked = hub.requests.length;
    setPartition("UP");
    const { status, stderr } = await ended;
    expect(status, stderr).toBe(0);
    expect(hub.requests).toHaveLength(asked);
    const fromJobs = resultsIn(folder);
    expect((await (await startWaiting(folder, named(LOCAL))).ended).status).toBe(0);
    expect(resultsIn(folder)).toBe(fromJobs);
  });

  it("leaves its jobs on Ctrl-C, shows a failed job's log, and leaves nothing pending after it", async () => {
    const folder = growingStudy();
    setPartition("DOWN");
    const interrupted = await startWaiting(folder);
    interrupted.child.kill("SIGINT");
    expect((await interrupted.ended).stderr).toContain("The jobs go on");
    const { ended } = await startWaiting(folder);
    rmSync(join(folder, "data/choices.jsonl"));
    setPartition("UP");
    const { status, stderr } = await ended;
    expect(status, stderr).toBe(2);
    expect(stderr).not.toMatch(/ submitted +\d/);
    expect(stderr).toMatch(/the hub and the neurons \(\d+\) failed\. Its log: .*step-0\.log\n.*choices\.jsonl/);
    expect(slurm("squeue", "--noheader")).toBe("");
  });
});
