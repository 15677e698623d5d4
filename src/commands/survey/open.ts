// Everything about a survey that can be known before the long work.

import type { Backend } from "../../backend/backend.js";
import { checkCorpus, isOnHub } from "../../data/corpus.js";
import { requireAgreement } from "../../engine/agreement.js";
import { HUB_RULES } from "../../measure/hubs.js";
import { type Model, openModel } from "../../model/model.js";
import { loadTasks } from "../../scoring/kinds/task.js";
import { type Language, openSuite, Suite } from "../../scoring/suite.js";
import type { Problems } from "../../support/errors.js";
import { listText } from "../../support/lists.js";
import type { Reporter } from "../../support/reporter.js";
import type { Run } from "../run.js";
import type { CheckedSettings } from "./settings.js";
import { type CountedCorpus, countCorpus } from "./training-cost.js";

export interface SurveyedModel {
  /** Its name is distinct from the others'. */
  model: Model;
  source: string;
  /** All models have the same text and items. */
  suite: Suite;
}

/** A survey whose input has passed every check. */
export interface OpenSurvey {
  settings: CheckedSettings;
  models: SurveyedModel[];
  languages: Language[];
  /** By language. */
  corpora: Map<string, CountedCorpus>;
}

/** Reads the data and the models' headers, and tokenizes. Throws one `InputError` that lists every problem. */
export async function openSurvey(run: Run<CheckedSettings>, backend: Backend): Promise<OpenSurvey> {
  const { settings, problems, caveats: reporter } = run;
  const corpusSources = await corporaOf(settings, reporter);
  for (const [, source] of corpusSources) await problems.attempt(() => checkCorpus(source, { reporter }));
  const opened = await openModels(settings, problems, reporter);

  const views = HUB_RULES.filter((rule) => rule !== settings.pooling);
  const options = { models: opened.map(({ model }) => model), views: () => views, allowsUnknown: true };
  const data = await openSuite(settings, options, problems, reporter);
  if (!data) throw problems.toError();
  const { languages } = data;
  for (const { names } of [...data.leftOver, ...languages.flatMap((own) => (own.pairsLackIt && own.parallel) || [])]) {
    problems.add(
      `--parallel pairs ${listText(names)}, but no --text is left that seems to be in the language of ${names[1]}. ` +
        `Add --text ${names[1]}=FILE, or leave that side out.`,
    );
  }
  // Families mark turns with tokens of their own, so each model is asked in its own template.
  const hasTemplates = [settings, ...(settings.tasks ?? [])].some((own) => typeof own !== "string" && own.chatTemplate);
  const models: SurveyedModel[] = [];
  for (const { model, source } of opened) {
    const tasks = hasTemplates ? await loadTasks(settings, [model], problems, reporter) : data.suite.data.tasks;
    const suite = new Suite({ ...data.suite.data, tasks });
    await suite.check([model], backend, problems);
    models.push({ model, source, suite });
  }
  if (problems.any) throw problems.toError();

  // These two checks take a while, so they wait for the others.
  for (const { model } of models) await problems.attempt(() => requireAgreement(model, backend, "forward"));
  const corpora: OpenSurvey["corpora"] = new Map();
  for (const [language, source] of corpusSources) {
    await problems.attempt(async () => corpora.set(language, await countCorpus(source, settings, reporter)));
  }
  if (problems.any) throw problems.toError();
  return { settings, models, languages, corpora };
}

/** A corpus on the Hub is downloaded whole only where the user calls it the corpus. */
async function corporaOf({ corpus, text }: CheckedSettings, reporter: Reporter): Promise<[string, string][]> {
  if (corpus) return Object.entries(corpus);
  const local: [string, string][] = [];
  for (const [language, source] of Object.entries(text)) {
    if (!(await isOnHub(source))) local.push([language, source]);
    else reporter.notice(`The cost of training on ${source} needs all of it. To download that, pass it as --corpus.`);
  }
  return local;
}

/** Models in folders of the same name go by their paths. */
async function openModels(
  { models: sources, addBos }: CheckedSettings,
  problems: Problems,
  reporter: Reporter,
): Promise<Pick<SurveyedModel, "model" | "source">[]> {
  const opened: Pick<SurveyedModel, "model" | "source">[] = [];
  for (const source of sources) {
    await problems.attempt(async () => opened.push({ source, model: await openModel(source, { addBos, reporter }) }));
  }
  return opened.map(({ model, source }) => {
    const isShared = opened.some((other) => other.model !== model && other.model.name === model.name);
    return { source, model: isShared ? { ...model, name: source } : model };
  });
}
