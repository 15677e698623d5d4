// The windows that each step trains on: a pure function of the recipe and the step.
import { InputError } from "../../support/errors.js";
import { range } from "../../support/lists.js";
import type { Reporter } from "../../support/reporter.js";
import type { RunPlan } from "../plan.js";
import { placeOfWindow, windowsOfLanguage } from "./mixture.js";
import { ShuffledTokens } from "./shuffled-tokens.js";
import { type Span, tokenizeCorpus } from "./token-cache.js";

export interface TextUse {
  language: string;
  /** Tokens trained on, repeats included. */
  used: number;
  /** Tokens read from the corpora, without the held-out text. */
  available: number;
}

export interface TokenStream {
  text: TextUse[];
  /** `step` counts from 1. */
  windowsOf(step: number): Promise<Int32Array[]>;
}

export async function openTokenStream(plan: RunPlan, reporter: Reporter): Promise<TokenStream> {
  const { window, mixture, settings } = plan;
  const [{ tokenizer }, { separateLines }] = [plan.start, settings];
  const streams: ShuffledTokens[] = [];
  const text: TextUse[] = [];
  for (const [index, { name, corpora }] of plan.languages.entries()) {
    const used = windowsOfLanguage(mixture, index) * window;
    const spans: Span[][] = [];
    for (const corpus of corpora) spans.push(await tokenizeCorpus(corpus, tokenizer, used, reporter));
    const stream = new ShuffledTokens(spans.flat(), plan.eosId, settings.seed, separateLines ? undefined : window);
    const sources = corpora.map((corpus) => corpus.source).join(", ");
    if (stream.length === 0) {
      throw new InputError(
        `All of ${sources} is also held-out text, which leaves none to train on. Hold out other text.`,
      );
    }
    if (used > stream.length) {
      reporter.notice(
        `${sources}: ${counted(stream.length)} tokens for a run that takes ${counted(used)}, so the text repeats ` +
          `(${(used / stream.length).toFixed(2)} passes).`,
      );
    }
    streams.push(stream);
    text.push({ language: name, used, available: stream.length });
  }
  return {
    text,
    async windowsOf(step: number): Promise<Int32Array[]> {
      const windows: Int32Array[] = [];
      for (const offset of range(settings.batch)) {
        const { language, index } = placeOfWindow(mixture, (step - 1) * settings.batch + offset);
        const ids = await streams[language].read(index * window, window);
        // Running text may hold no BOS, without which a model that expects one fails. A first token is not predicted.
        if (!separateLines && tokenizer.addsBos && ids[1] !== tokenizer.bosId) ids[0] = tokenizer.bosId ?? ids[0];
        windows.push(ids);
      }
      return windows;
    },
  };
}

function counted(count: number): string {
  return count.toLocaleString("en");
}
