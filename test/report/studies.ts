import { analyse } from "../../src/commands/study/analyse.js";
import { syntheticRecords } from "../analysis/synthetic.js";

const SMALL = { layerCount: 6, hub: [3, 4], steps: [100, 200, 400], sentences: 200, items: 40, documents: 12 };

export function smallRecords(options = {}) {
  return syntheticRecords({ ...SMALL, ...options });
}

export function smallResults(options = {}) {
  return analyse(smallRecords(options));
}

const INJECTION = `</script><script>window.injected=1</script><img src=x onerror="window.injected=1">`;

export const HOSTILE = {
  study: `</title>${INJECTION}`,
  task: `=cmd() ../../<script>"&'`,
  otherTask: `=CMD() ../../<script>"&'`,
  language: "@<b>gle</b>",
  label: "=cmd()",
  otherLabel: "<script>&nbsp;",
  sentence: `<!--<script> Seán ${INJECTION}`,
  token: "=cmd()</text>\u0000",
  model: `-<svg onload="window.injected=1">\\input{x}%_`,
  notice: `\u001b[2J\u202e${INJECTION}`,
};

/** A study in which everything that a user can name is named badly. */
export function hostileResults() {
  const renamed = {
    synthetic: HOSTILE.study,
    topics: HOSTILE.task,
    questions: HOSTILE.otherTask,
    gle: HOSTILE.language,
    science: HOSTILE.label,
    travel: HOSTILE.otherLabel,
    "Item 0 of topics": HOSTILE.sentence,
    eile: INJECTION,
    " agus": HOSTILE.token,
    "checkpoint-400": HOSTILE.model,
    "models/base": HOSTILE.model,
  };
  let json = JSON.stringify(smallRecords());
  for (const [from, to] of Object.entries(renamed)) json = json.replaceAll(`"${from}"`, () => JSON.stringify(to));
  const skipped = [{ name: HOSTILE.model, reason: HOSTILE.notice }];
  return analyse({ ...JSON.parse(json), notices: [HOSTILE.notice], skipped });
}
