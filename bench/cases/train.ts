import { streamCorpus } from "../../dist/data/corpus.js";
import { windowedText } from "../../dist/measure/windows.js";
import { openModel } from "../../dist/model/model.js";
import { InputError } from "../../dist/support/errors.js";
import { range } from "../../dist/support/lists.js";
import { silentReporter } from "../../dist/support/reporter.js";
import type { Bench, CaseResult } from "../case.js";
import { type Outcome, oursOn, runOurs, runPeer } from "../child.js";
import { finding, speedUps } from "../findings.js";
import { baseFolder, modelLabel } from "../inputs/models.js";
import { corpora } from "../inputs/texts.js";
import { runRounds } from "../rounds.js";

const OPTIMIZER = { beta1: 0.9, beta2: 0.999, epsilon: 1e-8, weightDecay: 0, clip: 1 };

export async function train(bench: Bench): Promise<CaseResult> {
  const { repeats = 1, window = 512, batch = 2, steps = 2 } = bench.sizes;
  const folder = await baseFolder(bench);
  const model = await openModel(folder);
  const wanted = (steps + 1) * batch;
  const irish = (): AsyncIterable<string[]> => streamCorpus(corpora(bench).gle);
  const windows = await windowedText("gle", irish, { window, tokens: wanted * window }, silentReporter)(model);
  if (windows.length < wanted || windows[0].length < window) {
    throw new InputError(`The text or the model is too short for ${wanted} windows of ${window} tokens. Ask for less.`);
  }
  const batches = range(steps + 1).map((step) =>
    windows.slice(step * batch, (step + 1) * batch).map((ids) => [...ids]),
  );
  const full = { model: folder, batches, settings: { ...OPTIMIZER, window, batch }, learningRate: 1e-4 };
  const part = { ...full, attentionLayers: Math.ceil(model.architecture.layers.length / 2) };

  // The two kinds of step take turns too, since their ratio is a target. Their losses differ, so the targeted step's
  // are checked against one more run of PyTorch.
  const targetedRuns: Outcome[] = [];
  const whole = await runRounds(bench, repeats, {
    ...oursOn(bench, "train", full, ["onnx", "torch"]),
    "cptscope, attention": async () => {
      const outcome = await runOurs(bench, "train", part);
      targetedRuns.push(outcome);
      return { ...outcome, answer: undefined };
    },
    PyTorch: () => runPeer(bench, "training", full),
  });
  const targeted = await runRounds(bench, 1, {
    "cptscope, attention": async () => targetedRuns[0],
    "PyTorch, attention": () => runPeer(bench, "training", part),
  });
  const standings = [...whole.standings, targeted.standings[1]];
  const [ours, [oursTargeted, peer]] = [standings[0], standings.slice(-3)];
  return {
    work:
      `${modelLabel(bench)}; the median of ${steps} steps of ${batch} × ${window} tokens, after one more. ` +
      `"attention" trains only that of the first ${part.attentionLayers} layers.`,
    standings,
    agreements: [...whole.agreements, ...targeted.agreements],
    findings: [
      ...speedUps(standings, {
        onnx: { PyTorch: 1.2 },
        torch: { PyTorch: 1 },
        "cptscope, attention": { "PyTorch, attention": 1 },
      }),
      finding("memory against PyTorch", ours.peakBytes / peer.peakBytes, "ratio", { atMost: 1 }),
      finding("attention step against our full step", oursTargeted.seconds / ours.seconds, "ratio", { atMost: 0.75 }),
    ],
  };
}
