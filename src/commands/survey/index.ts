// `survey`, and everything about one that can be known before the long work.

import type { Backend } from "../../backend/backend.js";
import { checkCorpus, isOnHub } from "../../data/corpus.js";
import { requireAgreement } from "../../engine/agreement.js";
import { HUB_RULES } from "../../measure/hubs.js";
import { type Model, openModel } from "../../model/model.js";
import { bulletList } from "../../report/sections.js";
import { loadTasks } from "../../scoring/kinds/task.js";
import { type Language, openSuite, Suite } from "../../scoring/suite.js";
import { VERSION } from "../../support/files.js";
import { groupBy, listText } from "../../support/lists.js";
import type { Reporter } from "../../support/reporter.js";
import { type Main, SURVEY } from "../declarations.js";
import type { Run } from "../run.js";
import { libraryFunction, mainOf } from "../run.js";
import { answerOf, extendCommands, findingsOf, SURVEY_FORMAT_VERSION, type SurveyResult } from "./results.js";
import { runSurvey } from "./run.js";
import type { CheckedSettings } from "./settings.js";
import { footnotesOf, wholeTable } from "./table.js";
import { type CountedCorpus, countCorpus } from "./training-cost.js";

export { extensionCostsOf } from "./training-cost.js";

/** Sets base models of any families side by side on the same text: their tokens, loss, retrieval, tasks and cost. */
export const survey = libraryFunction(SURVEY, async (run): Promise<SurveyResult> => {
  const { settings, caveats } = run;
  const scores = await run.measuring(async (measurer) => {
    const opened = await openSurvey(run, measurer.backend);
    await run.claim();
    return runSurvey(opened, measurer, caveats);
  });
  const result: SurveyResult = {
    formatVersion: SURVEY_FORMAT_VERSION,
    version: VERSION,
    ...scores,
    findings: findingsOf(scores),
    reportPath: null,
    notices: caveats.notices,
  };
  if (settings.out === undefined) return result;
  const { writeSurveyReport } = await import("./page.js");
  return run.save("survey.json", { ...result, reportPath: await writeSurveyReport(result, settings.out) });
});

export const main: Main = mainOf(survey, (result) => [
  wholeTable(result),
  ...footnotesOf(result),
  bulletList("findings", result.findings),
  ...extendCommands(result),
  answerOf(result),
  result.reportPath ? `Report: ${result.reportPath}` : "With --out DIR, the curves are drawn and the results kept.",
]);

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
async function openSurvey(run: Run<CheckedSettings>, backend: Backend): Promise<OpenSurvey> {
  const { settings, problems, caveats: reporter } = run;
  const corpusSources = await corporaOf(settings, reporter);
  for (const [, source] of corpusSources) await problems.attempt(() => checkCorpus(source, { reporter }));
  const found: Pick<SurveyedModel, "model" | "source">[] = [];
  for (const source of settings.models) {
    const model = await problems.attempt(() => openModel(source, { addBos: settings.addBos, reporter }));
    if (model) found.push({ source, model });
  }
  // Models in folders of the same name go by their paths.
  const namesakes = groupBy(found, ({ model }) => model.name);
  const opened = found.map(({ model, source }) => ({
    source,
    model: namesakes.get(model.name)?.length === 1 ? model : { ...model, name: source },
  }));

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

/** A corpus on Hugging Face is downloaded whole only where the user calls it the corpus. */
async function corporaOf({ corpus, text }: CheckedSettings, reporter: Reporter): Promise<[string, string][]> {
  if (corpus) return Object.entries(corpus);
  const local: [string, string][] = [];
  for (const [language, source] of Object.entries(text)) {
    if (!(await isOnHub(source))) local.push([language, source]);
    else reporter.notice(`The cost of training on ${source} needs all of it. To download that, pass it as --corpus.`);
  }
  return local;
}
