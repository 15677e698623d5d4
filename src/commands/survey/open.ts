// Everything about a survey that can be known before the long work.
import type { Backend } from "../../backend/backend.js";
import { checkCorpus, isOnHub } from "../../data/corpus.js";
import { requireAgreement } from "../../engine/agreement.js";
import { HUB_RULES } from "../../measure/hubs.js";
import { lossMeasurement } from "../../measure/loss.js";
import { checkScoringMemory } from "../../measure/measurement.js";
import { retrievalMeasurement } from "../../measure/retrieval.js";
import { taskMeasurement } from "../../measure/tasks.js";
import { type Model, openModel } from "../../model/model.js";
import { everyMeasurement, type OutcomeMeasurements } from "../../scoring/suite.js";
import { loadTasks, type NamedTask } from "../../scoring/tasks.js";
import { Problems } from "../../support/errors.js";
import { checkOutputFolder } from "../../support/output-folder.js";
import type { Reporter } from "../../support/reporter.js";
import { type CountedCorpus, countCorpus } from "./corpus.js";
import { type Language, readLanguages } from "./languages.js";
import type { CheckedSettings } from "./settings.js";

export interface SurveyedModel {
  /** Its name is distinct from the others'. */
  model: Model;
  source: string;
  measurements: OutcomeMeasurements;
}

/** A survey whose input has passed every check. */
export interface OpenSurvey {
  settings: CheckedSettings;
  models: SurveyedModel[];
  languages: Language[];
  /** The same items for all models. */
  tasks: NamedTask[];
  /** By language. */
  corpora: Map<string, CountedCorpus>;
}

/** Reads the data and the models' headers, and tokenizes. Throws one `InputError` that lists every problem. */
export async function openSurvey(settings: CheckedSettings, backend: Backend, reporter: Reporter): Promise<OpenSurvey> {
  const { out, window, separateLines } = settings;
  const problems = new Problems("survey");
  if (out !== undefined) await problems.attempt(() => checkOutputFolder(out, "survey"));
  const languages = await readLanguages(settings, problems, reporter);
  const corpusSources = await corporaOf(settings, reporter);
  for (const [, source] of corpusSources) await problems.attempt(() => checkCorpus(source, { reporter }));
  const opened = await openModels(settings, problems, reporter);

  const entries = settings.tasks ?? [];
  const tasksFor = (some: Model[]): Promise<NamedTask[]> => loadTasks(entries, settings, some, problems, reporter);
  const tasks = await tasksFor(opened.slice(0, 1).map(({ model }) => model));
  // Families mark turns with tokens of their own, so each model is asked in its own template.
  const hasTemplates =
    settings.chatTemplate || entries.some((entry) => typeof entry !== "string" && entry.chatTemplate);
  const views = HUB_RULES.filter((rule) => rule !== settings.pooling);
  const retrieval: OutcomeMeasurements["retrieval"] = new Map();
  const loss: OutcomeMeasurements["loss"] = new Map();
  for (const { name, documents, parallel } of languages) {
    loss.set(name, lossMeasurement(documents, { window, separateLines, allowsUnknown: true, label: `loss (${name})` }));
    if (parallel)
      retrieval.set(
        name,
        retrievalMeasurement(parallel, settings, () => views),
      );
  }
  const models: SurveyedModel[] = [];
  for (const [index, { model, source }] of opened.entries()) {
    const own = hasTemplates && index > 0 ? await tasksFor([model]) : tasks;
    const measurements = { retrieval, loss, tasks: new Map(own.map((task) => [task.name, taskMeasurement(task)])) };
    for (const measurement of everyMeasurement(measurements)) {
      const label = `${measurement.label} of ${model.name}`;
      await problems.attempt(() => checkScoringMemory({ ...measurement, label }, model, backend));
    }
    models.push({ model, source, measurements });
  }
  if (problems.any) throw problems.toError();

  // These two checks take a while, so they wait for the others.
  for (const { model } of models) await problems.attempt(() => requireAgreement(model, backend, "forward"));
  const corpora: OpenSurvey["corpora"] = new Map();
  for (const [language, source] of corpusSources) {
    await problems.attempt(async () => corpora.set(language, await countCorpus(source, settings, reporter)));
  }
  if (problems.any) throw problems.toError();
  return { settings, models, languages, tasks, corpora };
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
