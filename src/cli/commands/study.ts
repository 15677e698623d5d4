import type { Command } from "commander";
import { check, measureShard, type StudyOutcome, study, type WorkDone } from "../../library/study.js";
import { summarise } from "../../report/summary.js";
import type { CheckResult } from "../../study/check.js";
import { type Study, studySchema } from "../../study/settings.js";
import { readStudyFile } from "../../study/study-file.js";
import { formatBytes } from "../../support/settings.js";
import { addCommand, type Flags, percent, printAside, printResult, reporter, table } from "../command.js";
import { addFlags, textsByLanguage } from "../flags.js";
import { formatDuration } from "../terminal.js";

type StudyFlags = Flags<Omit<Study, "text" | "tasks"> & { text?: string[]; task?: string[] }>;

const EXAMPLE = "--base base --checkpoints run --parallel eng.txt gle.txt --task sib200:sib200/gle_Latn";

function addStudyFlags(command: Command): Command {
  addFlags(command, studySchema, {
    omit: ["tasks"],
    values: {
      checkpoints: "DIR|MODEL...",
      skip: "NAME...",
      languages: "CODE...",
      parallel: "FILE...",
      text: "LANG=FILE...",
      target: "LANG",
      ffnLayers: "LAYERS",
      shard: "I/N",
    },
  });
  return command.option("--task <TASK...>", "sib200:DIR, belebele:FILE, irishqa:DIR, choices:FILE, or a YAML task.");
}

async function settingsOf(file: string | undefined, { json: _json, text, task, ...flags }: StudyFlags): Promise<Study> {
  const given = { ...flags, text: textsByLanguage(text), tasks: task };
  return file === undefined ? given : readStudyFile(file, given);
}

export function addStudyCommand(program: Command): void {
  const command = addCommand(program, "study [FILE]", "Every analysis of a run, and its report. FILE is YAML.", [
    `study ${EXAMPLE} --text eng=english.txt gle=irish.txt --out my-study`,
    "study my-study.yaml --controls full",
  ]);
  addStudyFlags(command).action(async (file: string | undefined, flags: StudyFlags) => {
    const settings = await settingsOf(file, flags);
    const options = { reporter, onChecked: (found: CheckResult): void => printAside(describeCheck(found)) };
    if (settings.shard !== undefined) {
      const done = await measureShard({ ...settings, shard: settings.shard }, options);
      const next = "When all shards have ended, run the same command without --shard for the report.";
      printResult(flags.json, done, () => `${describeWork(done)} ${next}`);
      return;
    }
    const onReport = (outcome: StudyOutcome): void =>
      printAside(`${describeWork(outcome)} Report: ${outcome.reportPath}`);
    const { results, reportPath } = await study(settings, { ...options, onReport });
    printResult(flags.json, results, () => `${summarise(results).trimEnd()}\n\nReport: ${reportPath}`);
  });
}

export function addCheckCommand(program: Command): void {
  const command = addCommand(program, "check [FILE]", "List a study's problems, and estimate its time and memory.", [
    `check ${EXAMPLE}`,
  ]);
  addStudyFlags(command).action(async (file: string | undefined, flags: StudyFlags) => {
    printResult(flags.json, await check(await settingsOf(file, flags), { reporter }), describeCheck);
  });
}

function describeWork({ computed, reused }: WorkDone): string {
  return `Computed ${computed} measurements, and found ${reused} in the store.`;
}

function describeCheck({ base, checkpoints, pairs, tasks, languages, targetLanguage, estimate }: CheckResult): string {
  const rows = languages.map((own) => [
    own.name === targetLanguage ? `${own.name} (new)` : own.name,
    own.tokensPerWord.toFixed(2),
    own.base.tokensPerWord.toFixed(2),
    percent(own.unknownRate),
    percent(own.byteRate),
  ]);
  const taskSizes = tasks.map(({ name, items, shots }) => `, ${name} (${items} items, ${shots} shots)`);
  return [
    `Base: ${base.name} (${base.family}, ${base.layers} layers, ${base.parameters.toLocaleString("en")} parameters)`,
    `Checkpoints at steps: ${checkpoints.map(({ step }) => step).join(", ")}`,
    `Data: ${pairs} sentence pairs${taskSizes.join("")}`,
    table([["Language", "Tokens per word", "In the base", "Unknown", "Bytes"], ...rows]),
    `No problems found. With nothing stored yet, the study takes about ${formatDuration(estimate.seconds)} and ` +
      `${formatBytes(estimate.memoryBytes)} of memory.`,
  ].join("\n");
}
