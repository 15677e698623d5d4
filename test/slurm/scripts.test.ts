import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { batchScript, checkFolderName, jobBackend } from "../../src/cluster/slurm/script.js";
import { studySchema } from "../../src/commands/study/input/settings.js";
import { memoryLimitBytes } from "../../src/support/memory.js";
import { parseUserSettings } from "../../src/support/settings.js";
import { folderOf } from "../data/samples.js";
import { cptscope, STUDY, studyFolder } from "./fixture.js";

const GB = 2 ** 30;
const REQUIRED = { base: "base", checkpoints: "run", parallel: "pairs.tsv", out: "out", executor: "slurm" };
const settingsWith = (given) => parseUserSettings(studySchema, { ...REQUIRED, ...given }, "study");

describe("a batch script", () => {
  const settings = settingsWith({
    ...{ partition: "gpu,long", account: 1234, time: "1-04:00:00", memory: "1.5GB" },
    ...{ threads: 8, gpus: "a100:1", arrayLimit: 2 },
  });

  it("passes the resources on, as directives and as options", () => {
    const { text, options } = batchScript(settings, {
      folder: "/a%j",
      stage: "parts",
      steps: [1, 2, 3, 7],
      after: ["5"],
    });
    for (const option of [
      ...["--partition=gpu,long", "--account=1234", "--time=1-04:00:00", "--mem=1536M", "--cpus-per-task=8"],
      ...["--gres=gpu:a100:1", "--array=1-3,7%2", "--dependency=afterok:5", "--kill-on-invalid-dep=yes"],
      "--output=/a%%j/step-%a.log",
    ]) {
      expect(options).toContain(option);
      expect(text).toContain(`\n#SBATCH ${option}\n`);
    }
    expect(text).toContain("\nexport HF_HUB_OFFLINE=1\n");
  });

  it("asks for one core for the report, and for no GPU if that has its own partition", () => {
    const { text } = batchScript(settings, { folder: "/a", stage: "report", steps: [8], after: ["6", "4_2"] });
    expect(text).toContain("--cpus-per-task=1\n");
    expect(text).toContain("--dependency=afterok:6:4_2\n");
    expect(text).toContain("--gres=gpu:a100:1\n");
    const apart = batchScript(
      { ...settings, reportPartition: "cpu" },
      { folder: "/a", stage: "report", steps: [8], after: [] },
    );
    expect(apart.text).toContain("--partition=cpu\n");
    expect(apart.text).not.toMatch(/--gres|--array/);
  });

  it("hands any folder to the job unchanged", () => {
    const unit = fc.constantFrom(..."a é'\"$`%#;&|*?~(){}<>!");
    const arrives = fc.property(fc.string({ unit, minLength: 1 }), (name) => {
      const { text } = batchScript(settings, { folder: `/${name}`, stage: "first", steps: [0], after: [] });
      const printed = execFileSync("sh", ["-c", text.replace(/^exec /m, "printf '%s\\n' ")], { encoding: "utf8" });
      expect(printed.split("\n").slice(2)).toEqual(["slurm-job", `/${name}`, "0", ""]);
    });
    fc.assert(arrives, { seed: 1, numRuns: 30 });
  });

  it.each(["/a\nb", "/a\\b"])("is refused for the folder %j", (folder) => {
    expect(() => checkFolderName(folder)).toThrow("Choose another --out");
  });
});

it.each([
  [{ partition: "gpu\n#SBATCH --exclusive" }, "partition"],
  [{ account: "a b" }, "account"],
  [{ time: "4h" }, "H:MM:SS"],
  [{ gpus: "0" }, "a100:1"],
  [{ device: "cuda" }, "--gpus 1"],
  [{ watch: true }, "cannot go together"],
  [{ shard: "1/2" }, "cannot go together"],
  [{ executor: undefined, partition: "gpu" }, "needs --executor slurm"],
  [{ executor: "local", dryRun: true }, "needs --executor slurm"],
])("refuses %j", (given, message) => {
  expect(() => settingsWith(given)).toThrow(message);
});

it.each([
  [{}, { SLURM_MEM_PER_NODE: "8192", SLURM_CPUS_ON_NODE: "4" }, { device: "cpu", threads: 4, memory: 4 * GB }],
  [{ gpus: 1 }, { SLURM_MEM_PER_CPU: "1024", SLURM_CPUS_ON_NODE: "2" }, { device: "cuda", threads: 2, memory: GB }],
  [{ precision: "float16", deviceMemory: "1GB" }, {}, { precision: "float16", deviceMemory: GB }],
  [{ memory: "2GB", threads: 1 }, { SLURM_CPUS_ON_NODE: "64" }, { device: "cpu", threads: 1, memory: GB }],
  [
    { memory: "8GB", threads: 8 },
    { SLURM_MEM_PER_NODE: "2048", SLURM_CPUS_ON_NODE: "2" },
    { threads: 2, memory: GB },
  ],
])("keeps %j within a job of %j", (given, environment, expected) => {
  expect(jobBackend(settingsWith(given), environment)).toMatchObject(expected);
});

describe("without Slurm", () => {
  const folder = studyFolder();
  const run = (...flags) => cptscope(folder, [...STUDY, "--executor", "slurm", ...flags], { PATH: folder });

  it("a dry run prints three scripts, needs neither the jobs' GPU nor their memory, and writes nothing", () => {
    const { status, stdout, stderr } = run("--dry-run", "--gpus", "1", "--device", "cuda", "--memory", "2TB");
    expect(status, stderr).toBe(0);
    expect(stdout.match(/^#!\/bin\/sh$/gm)).toHaveLength(3);
    expect(stdout).toContain("#SBATCH --array=1-4\n");
    expect(existsSync(join(folder, "out"))).toBe(false);
  });

  it("a submission says what is missing", () => {
    const { status, stderr } = run();
    expect(status).toBe(2);
    expect(stderr).toContain("sbatch is not on the PATH");
  });
});

it("a job plans for the least memory that it finds: its own, an inherited grant, or a parent group's limit", () => {
  const memoryOf = (environment) => jobBackend(settingsWith({}), environment).memory;
  const own = { SLURM_MEM_PER_CPU: "2048", SLURM_CPUS_ON_NODE: "4" };
  expect(memoryOf({ ...own, SLURM_MEM_PER_NODE: "65536" })).toBe(memoryOf(own));
  const groups = { "sys/fs/cgroup/job/memory.max": "1048576\n", "sys/fs/cgroup/job/task/memory.max": "max\n" };
  expect(memoryLimitBytes(folderOf({ "proc/self/cgroup": "0::/job/task\n", ...groups }))).toBe(2 ** 20);
});
