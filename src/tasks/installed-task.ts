// harness:NAME. The user's lm-eval says what to ask and how to grade; the asking, and the intervals, are ours.
import type { Socket } from "node:net";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { z } from "zod";
import type { Formula, Metric } from "../stats/metrics.js";
import { InputError } from "../support/errors.js";
import { digestOf, parsePythonJson } from "../support/files.js";
import { mean, range } from "../support/lists.js";
import { pythonCommand, startPython } from "../support/python-process.js";
import { samplePositions } from "../support/random.js";
import type { Reporter } from "../support/reporter.js";
import type { Chat } from "../tokenizer/chat-template.js";
import { textOrList } from "./harness-config.js";
import type { GradedTask, Request, TaskOptions } from "./task.js";

/** How the process writes a conversation: its JSON in hexadecimal, which survives whatever a task does to its prompts. */
const CONVERSATION = /\u{10FFFC}([\da-f]+)\u{10FFFC}/gu;
/** Aggregations of the harness whose items are the counts of our formula of that name. */
const SHARED_FORMULAS: Formula[] = ["mean", "perplexity", "weighted_perplexity", "bits_per_byte"];
const JACKKNIFE_GROUPS = 20;

interface TaskDescription {
  /** Null for a group. */
  task: string | null;
  items: number;
  shots: number;
  outputType: string;
}

interface HarnessRequest {
  type: Request["type"];
  arguments: [string, unknown];
  repeats: number | null;
}

interface HarnessMetric {
  values: unknown[];
  higherIsBetter: boolean | null;
  aggregation: string | null;
}

const length = z.coerce.number().int().min(1).optional();
const greedy = z
  .object({
    until: textOrList.nullish(),
    max_gen_toks: length,
    max_new_tokens: length,
    max_tokens: length,
    do_sample: z.literal(false).optional(),
    temperature: z.number().optional(),
    // These change nothing without sampling.
    top_p: z.unknown().optional(),
    top_k: z.unknown().optional(),
    num_beams: z.literal(1).optional(),
  })
  .strict()
  .refine(({ do_sample, temperature }) => do_sample === false || !temperature);

export async function loadInstalledTask(
  name: string,
  options: TaskOptions,
  chat: Chat | undefined,
  reporter: Reporter,
): Promise<GradedTask> {
  const key: Parameters<typeof withHarness>[0] = [name, options.shots ?? null, !!chat];
  const description = await withHarness(key, (ask) => ask<TaskDescription>("describe"));
  const { shots } = description;
  if ((options.shots ?? shots) !== shots)
    reporter.notice(`harness:${name} allows no shots, so it gets none, as in lm-eval.`);
  if (options.fixedShots && shots > 0)
    reporter.notice(`harness:${name} draws its own shots, which --fixed-shots leaves as they are.`);
  const rows = samplePositions(description.items, options.limit, options.seed);
  const asked = await withHarness(key, (ask) =>
    ask<{ text: string; target: string; document: string; requests: HarnessRequest[] }[]>("requests", rows),
  );
  const requestOf = ({ type, arguments: [prompt, second], repeats }: HarnessRequest): Request => {
    const context = chat
      ? prompt.replace(CONVERSATION, (_, hex) => chat(JSON.parse(Buffer.from(hex, "hex").toString())))
      : prompt;
    if (type === "loglikelihood") return { type, context, continuation: String(second) };
    if (type === "loglikelihood_rolling") return { type, text: context };
    const { data } = greedy.safeParse(second);
    if (!data || (repeats ?? 1) > 1) {
      throw new InputError(
        `harness:${name} asks for more than one greedy answer (${JSON.stringify(second)}, ${repeats} times). Use its greedy variant.`,
      );
    }
    const maxTokens = data.max_gen_toks ?? data.max_new_tokens ?? data.max_tokens ?? 256;
    return { type, context, stop: [data.until ?? []].flat(), maxTokens };
  };
  const isChoice = description.outputType === "multiple_choice";
  const items = asked.map(({ text, target, requests }, place) => ({
    row: rows[place],
    text: text || target,
    answers: text ? [target] : [],
    requests: requests.map(requestOf),
  }));
  return {
    kind: "graded",
    name: description.task ?? name,
    shots,
    items,
    turnEnd: chat?.turnEnd,
    chance: isChoice ? mean(items.map(({ requests }) => 1 / requests.length)) : null,
    digest: digestOf([description, items.map(digestOf), asked.map(({ document }) => digestOf(document))]),
    grade: (responses) =>
      withHarness(key, async (ask) => {
        const graded = Object.entries(await ask<Record<string, HarnessMetric>>("grade", rows, responses));
        const metrics: Metric[] = [];
        for (const [metric, own] of graded) metrics.push(await metricOf(metric, own, ask));
        const broken = metrics.find(({ counts }) => !counts.flat().every(Number.isFinite));
        if (broken || metrics.length === 0) {
          throw new InputError(
            `harness:${name} gives no number for ${broken?.name ?? "any metric"} on these items. Raise --limit, or mend its metric_list.`,
          );
        }
        const valuesAt = (place: number): [string, unknown][] =>
          graded.map(([metric, own]) => [metric, own.values[place]]);
        return { metrics, values: rows.map((_, place) => Object.fromEntries(valuesAt(place))) };
      }),
  };
}

/** Python's NaN and infinities arrive as null, which arithmetic would take for 0. */
function numberOf(value: unknown): number {
  return Number(value ?? Number.NaN);
}

async function metricOf(
  name: string,
  { values, higherIsBetter, aggregation }: HarnessMetric,
  ask: Ask,
): Promise<Metric> {
  const shared = { name, higherIsBetter: higherIsBetter ?? true };
  const formula = SHARED_FORMULAS.find((own) => own === aggregation);
  if (formula && !values.includes(null)) {
    const counts = values.map((value) => [value].flat().map(numberOf));
    // By its name, since every model must be judged alike whatever its values are.
    const isAccuracy = formula === "mean" && /(^|_)(acc|em|exact_match)($|[_,])/.test(name) && shared.higherIsBetter;
    return { ...shared, formula, isAccuracy, counts };
  }
  // Only the harness knows this formula, so it is asked for the value without each of some groups of items.
  const all = range(values.length);
  const groups = all.length > 1 ? Math.min(JACKKNIFE_GROUPS, all.length) : 0;
  const subsets = range(groups).map((group) => all.filter((place) => place % groups !== group));
  const [value, ...without] = (await ask<unknown[]>("aggregate", name, [all, ...subsets])).map(numberOf);
  const pseudoValues = groups > 0 ? without.map((own) => value + (groups - 1) * (mean(without) - own)) : [value];
  return { ...shared, formula: "mean", isAccuracy: false, counts: pseudoValues.map((own) => [own]) };
}

// The Python process in which the user's own lm-evaluation-harness runs. It takes seconds to start, so one serves all
// tasks. While idle it holds nothing up, and after a while it ends; a new one loads the tasks again.

const SCRIPT = fileURLToPath(new URL("../../assets/harness/helper.py", import.meta.url));
const IDLE_MILLISECONDS = 600_000;

type Ask = <Answer>(ask: string, ...given: unknown[]) => Promise<Answer>;

class HarnessProcess {
  private readonly python = startPython(SCRIPT);
  private readonly lines = createInterface(this.python.child.stdout)[Symbol.asyncIterator]();
  private idle: NodeJS.Timeout | undefined;

  get isOpen(): boolean {
    return this.python.child.stdin.writable;
  }

  async ask(question: object): Promise<{ answer?: unknown; failure?: string }> {
    const { child, ended } = this.python;
    const handles = [child, ...([child.stdin, child.stdout, child.stderr] as Socket[])];
    clearTimeout(this.idle);
    for (const handle of handles) handle.ref();
    child.stdin.write(`${JSON.stringify(question)}\n`);
    const line = await Promise.race([this.lines.next(), ended.then(() => undefined)]);
    if (!line || line.done) {
      child.stdin.destroy();
      throw new InputError(
        `A harness: task needs Python with lm-eval, but ${pythonCommand()} ended (${(await ended).cause}). Install it with ` +
          `"python3 -m pip install 'lm_eval>=0.4.13'", or set CPTSCOPE_PYTHON to a Python that has it.`,
      );
    }
    for (const handle of handles) handle.unref();
    this.idle = setTimeout(() => child.stdin.end(), IDLE_MILLISECONDS).unref();
    return parsePythonJson(line.value) as object;
  }
}

let harness: HarnessProcess | undefined;
let queue: Promise<unknown> = Promise.resolve();

/** `work` has the process to itself, since a later question may be about an earlier one. */
function withHarness<Value>(
  task: [name: string, shots: number | null, chat: boolean],
  work: (ask: Ask) => Promise<Value>,
): Promise<Value> {
  const ask: Ask = async <Answer>(name: string, ...given: unknown[]) => {
    if (!harness?.isOpen) harness = new HarnessProcess();
    const { answer, failure } = await harness.ask({ task, ask: name, arguments: given });
    if (failure === undefined) return answer as Answer;
    throw new InputError(
      `lm-eval cannot run harness:${task[0]} (${failure.slice(0, 1000)}). "lm-eval ls tasks" lists the names that it knows.`,
    );
  };
  const done = queue.then(() => work(ask));
  queue = done.catch(() => {});
  return done;
}
