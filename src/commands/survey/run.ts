// A survey from its checked input to its results: take every measurement of every model, then set them side by side.

import { speedAt } from "../../backend/speed.js";
import { languageName } from "../../data/languages.js";
import { byteCount } from "../../data/running-text.js";
import { disputeText, findHubs, firstLayerText } from "../../measure/hubs.js";
import { lossRequests } from "../../measure/loss.js";
import { curvesOf } from "../../measure/retrieval.js";
import { type Model, parameterCount } from "../../model/model.js";
import { type Measured, scoreOf } from "../../scoring/kind.js";
import { lossSample } from "../../scoring/kinds/loss.js";
import { retrieval } from "../../scoring/kinds/retrieval.js";
import { type OutcomeRecords, scorersOf } from "../../scoring/outcomes.js";
import { type Language, outcomeNotices } from "../../scoring/suite.js";
import { percent } from "../../scoring/wording.js";
import { leastBy } from "../../stats/descriptive.js";
import { accuracySample, clampEstimate, difference, intervalOf, type Sample } from "../../stats/intervals.js";
import type { Measurer } from "../../store/measurer.js";
import { groupBy, sum } from "../../support/lists.js";
import type { Reporter } from "../../support/reporter.js";
import { tokenStatistics } from "../../tokenizer/fertility.js";
import type { Tokenizer } from "../../tokenizer/tokenizer.js";
import type { OpenSurvey, SurveyedModel } from "./index.js";
import type { LanguageScores, Lead, ModelFacts, SurveyScores } from "./results.js";
import { corpusTokens, extensionCurve, trainingCostOf } from "./training-cost.js";

/** Stray no-break spaces and the like, which many tokenizers replace, stay under this. */
const TOLERATED_LOST_RATE = 0.005;

interface Recorded extends SurveyedModel {
  records: OutcomeRecords;
}

export async function runSurvey(survey: OpenSurvey, measurer: Measurer, caveats: Reporter): Promise<SurveyScores> {
  const { backend } = measurer;
  const { settings, languages, corpora } = survey;
  // One speed for all models, at the widest, so that the noise of timing cannot change their order.
  const [widest] = survey.models.map(({ model }) => model.architecture).sort((a, b) => b.hiddenSize - a.hiddenSize);
  const flopsPerSecond = settings.tflops
    ? 1e12 * settings.tflops
    : await speedAt(backend, widest.hiddenSize, widest.ffnSize);
  const works = survey.models.map(({ model, suite }) => suite.plan(model));
  await measurer.complete(
    "Measuring",
    works.flatMap(({ requests }) => requests),
  );
  const recorded: Recorded[] = [];
  for (const [at, own] of survey.models.entries()) recorded.push({ ...own, records: await works[at].gather(measurer) });
  for (const notice of outcomeNotices(recorded.map(({ model, records }) => [model.name, records])))
    caveats.notice(notice);
  const [facts, models]: [[string, ModelFacts][], [string, Record<string, LanguageScores>][]] = [[], []];
  for (const own of recorded) {
    const { model, source } = own;
    const training = trainingCostOf(model, backend.budget, settings.window);
    const scores: [string, LanguageScores][] = [];
    for (const language of languages) {
      const corpus = corpora.get(language.name);
      const tokens = corpus && (await corpusTokens(corpus, model.tokenizer));
      const flops = (tokens?.value ?? 0) * training.flopsPerToken;
      const options = { seed: settings.seed, budget: backend.budget, reporter: caveats };
      const extension = corpus && (await extensionCurve(model, [language.name, corpus], options));
      scores.push([
        language.name,
        {
          ...(await tokenStatistics(model.tokenizer, language.sample)),
          ...(await lossScores(own, language, settings.window, caveats)),
          retrieval: language.parallel ? retrievalScores(own, language, survey, caveats) : null,
          training: tokens ? { tokens, flops, seconds: flops / flopsPerSecond } : null,
          ...(extension && { extension }),
        },
      ]);
    }
    const { modelType: family, layers, vocabularySize, maxPositions } = model.architecture;
    const sizes = { layers: layers.length, parameters: parameterCount(model), vocabularySize, maxPositions };
    facts.push([model.name, { source, family, ...sizes, training }]);
    models.push([model.name, Object.fromEntries(scores)]);
  }
  const byModel = Object.fromEntries(models);
  const described = languages.map(({ name, text, parallel }) => {
    const { bytes } = recorded[0].records.loss[name];
    const corpus = corpora.get(name);
    const comparable = recorded.filter(({ model }) => byModel[model.name][name].isComparable);
    const samples = comparable.map(({ model, records }) => ({ model, sample: lossSample(records.loss[name]) }));
    const about: SurveyScores["languages"][string] = {
      ...{ source: String(text), documents: bytes.length, bytes: sum(bytes) },
      parallel: parallel ? { names: parallel.names, pairs: parallel.sentences[0].length } : null,
      corpus: corpus
        ? { source: corpus.source, documents: corpus.rows, bytes: corpus.bytes + corpus.lines - corpus.rows }
        : null,
      lead: leadAmong(samples, -1),
    };
    return [name, about];
  });
  return {
    models: byModel,
    facts: Object.fromEntries(facts),
    languages: Object.fromEntries(described),
    tasks: otherScores(recorded),
    speed: { flopsPerSecond, device: settings.tflops ? null : backend.device },
  };
}

async function lossScores(
  { model, records, suite }: Recorded,
  { name }: Language,
  window: number | undefined,
  reporter: Reporter,
): Promise<Pick<LanguageScores, "bitsPerByte" | "loss" | "lostRate" | "isComparable">> {
  const documents = suite.data.passages.get(name) ?? [];
  const lostRate = await lostRateOf(model.tokenizer, documents);
  const isComparable = lostRate <= TOLERATED_LOST_RATE;
  if (!isComparable) {
    reporter.notice(
      `The tokenizer of ${model.name} drops, changes or does not know ${percent(lostRate)} of the text of ${languageName(name)}. The ` +
        "model need not predict that, which flatters its loss, so it is left out of the ranking.",
    );
  }
  const pieces = groupBy(
    await lossRequests(documents, model, { window, separateLines: true }),
    ({ document }) => document,
  );
  const long = [...pieces.values()].filter((own) => own.length > 1).length;
  if (long > 0) {
    reporter.notice(
      `${long} of ${documents.length} documents of ${languageName(name)} are longer than the window of ${model.name}, which sees them ` +
        "in parts. That raises its loss against a model that sees them whole. To compare alike, give that --window to all.",
    );
  }
  const loss = scoreOf({ sample: lossSample(records.loss[name]) });
  return { bitsPerByte: loss.value, loss, lostRate, isComparable };
}

function retrievalScores(
  { model, records }: Recorded,
  { name }: Language,
  { settings }: OpenSurvey,
  reporter: Reporter,
): LanguageScores["retrieval"] {
  const record = records.retrieval[name];
  const { hub, hubs } = findHubs(record, settings.pooling, { seed: settings.seed });
  for (const doubt of [disputeText(hub, hubs), firstLayerText(hub)]) {
    if (doubt) reporter.notice(`${model.name}, ${languageName(name)}: ${doubt}`);
  }
  const score = scoreOf(retrieval.scorer(name, records.retrieval, { tasks: [] })?.measure(record) as Measured);
  const [first, ...later] = record.hits.map((layer) => accuracySample([...layer]));
  const best = leastBy(later, ({ value }) => -value) ?? first;
  const overFirstLayer = clampEstimate(intervalOf(difference(best, first), Math.max(1, later.length)), -1, 1);
  return { score, ...curvesOf(record), overFirstLayer, hub, hubs };
}

/** Of the outcomes that belong to no language of the survey. */
function otherScores(recorded: Recorded[]): SurveyScores["tasks"] {
  const [{ records: first, suite }] = recorded;
  const scorers = scorersOf({ base: { ...first, loss: {}, retrieval: {} }, tasks: suite.data.tasks });
  const scored = scorers.map(({ outcome, measure, direction }) => {
    const measured = recorded.map(({ model, records }) => ({ model, ...(measure(records) as Measured) }));
    const scores = Object.fromEntries(measured.map((own) => [own.model.name, scoreOf(own)]));
    return [outcome.id, { outcome, scores, lead: leadAmong(measured, direction) }];
  });
  return Object.fromEntries(scored);
}

/** The best is picked after the fact, so each interval allows for every pair of models that could have been compared. */
function leadAmong(scored: { model: Model; sample: Sample }[], direction: 1 | -1): Lead | null {
  const best = leastBy(scored, ({ sample }) => -direction * sample.value);
  if (!best || scored.length < 2) return null;
  const comparisons = (scored.length * (scored.length - 1)) / 2;
  const over = scored.flatMap(({ model, sample }) => {
    const gap = intervalOf(difference(best.sample, sample, direction), comparisons);
    return model === best.model ? [] : [[model.name, sample.accuracy ? clampEstimate(gap, -1, 1) : gap]];
  });
  return { model: best.model.name, over: Object.fromEntries(over) };
}

/**
 * The share of the bytes in characters that do not come back from encoding and decoding. Composing accents loses none.
 * A tokenizer that drops, lowers or does not know a character spares its model the work of predicting it.
 */
async function lostRateOf(tokenizer: Tokenizer, documents: readonly string[]): Promise<number> {
  const encoded = await tokenizer.encode(documents, "plain");
  let lost = 0;
  for (const [index, document] of documents.entries()) {
    const left = new Map<string, number>();
    for (const character of (await tokenizer.decode(encoded[index])).normalize()) {
      left.set(character, (left.get(character) ?? 0) + 1);
    }
    for (const character of document.trim().normalize()) {
      const count = left.get(character) ?? 0;
      if (count > 0) left.set(character, count - 1);
      else lost += Buffer.byteLength(character);
    }
  }
  return lost / byteCount(documents);
}
