import { describe, expect, it } from "vitest";
import { describeFailure, isAlive, parseQueue } from "../../src/cluster/slurm/queue.js";
import { chooseSteps } from "../../src/commands/study/slurm/submit.js";

const steps = ["hub", "one", "two", "report"].map((name) => ({ name, key: name }));
const folder = "/out/slurm/1-abcdef12";

/** Rows are `STAGE ID STATE [REASON]`. */
function queueOf(...rows) {
  const lines = rows.map((row) => {
    const [stage, id, state, reason = "None"] = row.split(" ");
    return `cptscope-${stage}-1-abcdef12|${id}|${state}|${reason}`;
  });
  return parseQueue(["CLUSTER: test", "training|3|RUNNING|None", ...lines, ""].join("\n"), [{ folder, steps }]);
}

it("reads our jobs from squeue's listing, and knows which may still do their work", () => {
  const queue = queueOf(
    ...["first 7 COMPLETED", "parts 8_2 SUSPENDED", "parts 8_1 COMPLETING"],
    "report 9 PENDING DependencyNeverSatisfied",
  );
  expect(queue.map((entry) => [entry.name, entry.id, isAlive(entry)])).toEqual([
    ["hub", "7", false],
    ["two", "8_2", true],
    ["one", "8_1", false],
    ["report", "9", false],
  ]);
});

describe("a second submission", () => {
  const choose = (done, queue, wanted = steps) => {
    const isDone = wanted.map((_, step) => done.includes(step));
    const { missing, queued, obsolete } = chooseSteps(wanted, isDone, queue);
    return { missing, queued: [...queued.keys()], cancelled: obsolete.map(({ id }) => id) };
  };

  it("leaves alone what is done, running or pending", () => {
    const queue = queueOf("parts 8_1 RUNNING", "parts 8_2 PENDING", "report 9 PENDING");
    expect(choose([0], queue)).toEqual({ missing: [], queued: [1, 2, 3], cancelled: [] });
  });

  it("replaces a report that waits for a lost task", () => {
    const queue = queueOf("parts 8_2 PENDING", "report 9 PENDING");
    expect(choose([0], queue)).toEqual({ missing: [1, 3], queued: [2], cancelled: ["9"] });
  });

  it("replaces all that waits for a lost first step", () => {
    const queue = queueOf("parts 8_1 PENDING", "parts 8_2 PENDING", "report 9 PENDING");
    expect(choose([], queue)).toEqual({ missing: [0, 1, 2, 3], queued: [], cancelled: ["8_1", "8_2", "9"] });
  });

  it("cancels a report with other settings, which would overwrite its own", () => {
    const wanted = steps.with(3, { name: "report", key: "renamed" });
    expect(choose([0, 1, 2], queueOf("report 9 RUNNING"), wanted)).toEqual({
      missing: [3],
      queued: [],
      cancelled: ["9"],
    });
  });
});

describe("a failure", () => {
  const task = { name: "one", id: "8_1", folder, step: 1 };
  const stopped = (why) => `slurmstepd: error: *** JOB 8 ON n1 CANCELLED AT 2026-01-01T10:00:00 ${why}***\n`;

  it.each([
    ["TIMEOUT", "", "ran out of time"],
    ["FAILED", "cptscope: run/one is missing.\n", "failed"],
    [undefined, stopped("DUE TO TIME LIMIT "), "ran out of time"],
    [undefined, stopped("DUE TO PREEMPTION "), "was pre-empted"],
    [undefined, stopped(""), "was cancelled"],
    [undefined, "slurmstepd: error: Detected 1 oom_kill event in StepId=8.batch.\n", "ran out of memory"],
  ])("in state %s with the log %j is named, with that log", (state, log, cause) => {
    const described = describeFailure(task, state, log);
    for (const part of [`one (8_1) ${cause}`, `${folder}/step-1.log`, log.trim()]) expect(described).toContain(part);
  });

  it("without a log is a cancellation, or a folder that the node cannot write", () => {
    expect(describeFailure(task, undefined, undefined)).toContain("cancelled before it started");
    expect(describeFailure(task, "FAILED", undefined)).toContain("Check that the compute nodes can write");
  });
});
