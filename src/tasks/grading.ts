// How a model's answers become metrics, as lm-evaluation-harness works them out.
import { accuracyMetric, bleuCounts, chrfCounts, type Formula, type Metric, type WordRule } from "../stats/metrics.js";
import { sum } from "../support/lists.js";
import { ASCII_PUNCTUATION, pythonPattern, pythonStrip, SOME_SPACE } from "../support/python-text.js";

type Filter =
  | { function: "take_first" | "remove_whitespace" | "lowercase" | "uppercase" }
  | { function: "regex"; regex_pattern: string; group_select: number; fallback: string };

/** One entry of `metric_list`, after one entry of `filter_list`. */
export interface MetricRule {
  name: string;
  metric: string;
  higher_is_better?: boolean;
  filters?: Filter[];
  regexes_to_ignore?: string[];
  ignore_case?: boolean;
  ignore_punctuation?: boolean;
  ignore_numbers?: boolean;
  wordRule?: WordRule;
}

interface ChoiceResult {
  choices: string[];
  logLikelihoods: number[];
  gold: number;
}

interface GenerationResult {
  generated: string;
  answers: string[];
}

interface LikelihoodResult {
  text: string;
  logLikelihood: number;
  isGreedy: boolean;
}

interface Definition<Answer> {
  /** Absent for an accuracy. */
  formula?: Formula;
  /** The harness's name for the formula, where it has another. */
  aggregation?: string;
  isLoss?: true;
  countsOf(answer: Answer, rule: MetricRule): (number | boolean)[];
}

type Definitions<Answer> = Record<string, Definition<Answer>>;

/** The choice with the highest log-likelihood for its length. Ties go to the first. */
export function bestChoice(
  { choices, logLikelihoods }: ChoiceResult,
  lengthOf = (_choice: string): number => 1,
): number {
  const scores = logLikelihoods.map((value, choice) => value / lengthOf(choices[choice]));
  return scores.indexOf(Math.max(...scores));
}

export const codePoints = (text: string): number => [...text].length;

export const CHOICE_METRICS: Definitions<ChoiceResult> = {
  acc: { countsOf: (item) => [bestChoice(item) === item.gold] },
  acc_norm: { countsOf: (item) => [bestChoice(item, codePoints) === item.gold] },
  acc_bytes: { countsOf: (item) => [bestChoice(item, Buffer.byteLength) === item.gold] },
  f1: {
    formula: "f1",
    countsOf: (item) => [item.gold === 1, bestChoice(item) === 1, item.gold === 1 && bestChoice(item) === 1],
  },
  brier_score: {
    formula: "mean",
    aggregation: "brier_score",
    isLoss: true,
    countsOf({ logLikelihoods, gold }) {
      const odds = logLikelihoods.map((value) => Math.exp(value - Math.max(...logLikelihoods)));
      return [sum(odds.map((own, choice) => (own / sum(odds) - Number(choice === gold)) ** 2))];
    },
  },
};

export const GENERATION_METRICS: Definitions<GenerationResult> = {
  exact_match: {
    countsOf: ({ generated, answers }, rule) => [
      answers.some((own) => compared(own, rule) === compared(generated, rule)),
    ],
  },
  chrf: { formula: "chrf", countsOf: ({ generated, answers }) => chrfCounts(generated, answers[0], 0) },
  "chrf++": {
    formula: "chrf",
    aggregation: "chrf++",
    countsOf: ({ generated, answers }) => chrfCounts(generated, answers[0], 2),
  },
  bleu: {
    formula: "bleu",
    countsOf: ({ generated, answers }, { wordRule = "13a" }) => bleuCounts(generated, answers[0], wordRule),
  },
};

const perByte = ({ logLikelihood, text }: LikelihoodResult): number[] => [logLikelihood, Buffer.byteLength(text)];

export const CONTINUATION_METRICS: Definitions<LikelihoodResult> = {
  perplexity: { formula: "perplexity", isLoss: true, countsOf: ({ logLikelihood }) => [logLikelihood] },
  acc: { countsOf: ({ isGreedy }) => [isGreedy] },
};

export const DOCUMENT_METRICS: Definitions<LikelihoodResult> = {
  word_perplexity: {
    formula: "weighted_perplexity",
    isLoss: true,
    countsOf: ({ logLikelihood, text }) => [logLikelihood, text.split(SOME_SPACE).length],
  },
  byte_perplexity: { formula: "weighted_perplexity", isLoss: true, countsOf: perByte },
  bits_per_byte: { formula: "bits_per_byte", isLoss: true, countsOf: perByte },
};

export function grade<Answer>(definitions: Definitions<Answer>, rule: MetricRule, answers: Answer[]): Metric {
  const { formula, isLoss, countsOf } = definitions[rule.metric];
  return {
    name: rule.name,
    formula: formula ?? "mean",
    higherIsBetter: rule.higher_is_better ?? !isLoss,
    isAccuracy: !formula,
    counts: answers.map((answer) => countsOf(answer, rule).map(Number)),
  };
}

/** Without rules, an answer is right if it matches loosely, as IrishQA asks. */
export function gradeTexts(rules: MetricRule[] | undefined, items: GenerationResult[]): Metric[] {
  if (!rules) {
    const matches = items.map(({ generated, answers }) => matchesAnswer(generated, answers));
    return [accuracyMetric("exact_match", matches)];
  }
  return rules.map((rule) => {
    const { filters = [] } = rule;
    const kept = items.map((item) => ({ ...item, generated: filters.reduce(filtered, item.generated) }));
    return grade(GENERATION_METRICS, rule, kept);
  });
}

function filtered(text: string, filter: Filter): string {
  if (filter.function === "regex") {
    const found = [...text.matchAll(pythonPattern(filter.regex_pattern))].at(filter.group_select);
    if (!found) return filter.fallback;
    const [whole, ...groups] = found;
    return pythonStrip(
      groups.length > 1 ? (groups.find(Boolean) ?? filter.fallback) : groups.length ? (groups[0] ?? "") : whole,
    );
  }
  if (filter.function === "remove_whitespace") return pythonStrip(text);
  if (filter.function === "take_first") return text;
  return filter.function === "lowercase" ? text.toLowerCase() : text.toUpperCase();
}

function compared(text: string, rule: MetricRule): string {
  const rest = (rule.regexes_to_ignore ?? []).reduce((own, pattern) => own.replace(pythonPattern(pattern), ""), text);
  const dropped = (rule.ignore_punctuation ? ASCII_PUNCTUATION : "") + (rule.ignore_numbers ? "0123456789" : "");
  return [...(rule.ignore_case ? rest.toLowerCase() : rest)].filter((point) => !dropped.includes(point)).join("");
}

function normalized(text: string): string {
  // The symbols are the rest of Python's `string.punctuation`.
  return text
    .normalize("NFC")
    .toLowerCase()
    .replace(/[\p{P}$+<=>^`|~]/gu, "")
    .replace(/\s+/g, " ")
    .trim();
}

/** Whether the text equals an accepted answer, ignoring case, punctuation and spacing. Accents count. */
export function matchesAnswer(generated: string, answers: string[]): boolean {
  const text = normalized(generated);
  // An answer that is all punctuation must not be matched by silence.
  if (text === "") return generated.trim() !== "" && answers.some((answer) => answer.trim() === generated.trim());
  return answers.some((answer) => normalized(answer) === text);
}
