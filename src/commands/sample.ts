// The samples of self-replay as JSON Lines, for other trainers.

import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { z } from "zod";
import { withBackend } from "../backend/open.js";
import { openModel } from "../model/model.js";
import { COUNT, counted, show } from "../report/numbers.js";
import { publishFolder } from "../support/output-folder.js";
import { replaySampler, replaySamples } from "../train/self-replay.js";
import { type Main, SAMPLE } from "./declarations.js";
import { libraryFunction, mainOf } from "./run.js";

const FILE = "samples.jsonl";

export type SampleSettings = z.input<typeof SAMPLE.schema>;

export interface SampleResult {
  path: string;
  samples: number;
  /** Those that were drawn, without any prompt. */
  tokens: number;
  /** Whether the rows are chats. */
  answers: boolean;
  notices: string[];
}

export const sample = libraryFunction(SAMPLE, async ({ settings, problems, caveats }): Promise<SampleResult> => {
  if (problems.any) throw problems.toError();
  const sampler = await replaySampler(await openModel(settings.model, { reporter: caveats }), settings.length);
  const written = { path: join(settings.out, FILE), samples: 0, tokens: 0, answers: sampler.answers };
  await publishFolder(settings.out, (folder) =>
    withBackend(settings, caveats, (backend) => {
      async function* lines(): AsyncGenerator<string> {
        for await (const { sample } of replaySamples(sampler, settings.tokens, backend, caveats)) {
          const { prompt, text, ended, ids, scored } = sample;
          const messages = Object.entries({ user: prompt, assistant: text }).map(([role, content]) => ({
            role,
            content,
          }));
          const tokens = { input_ids: Array.from(ids), prompt_length: ids.length - scored };
          written.samples++;
          written.tokens += scored;
          yield `${JSON.stringify({ ...(prompt ? { messages } : { text }), ended, ...tokens })}\n`;
        }
      }
      return writeFile(join(folder, FILE), lines(), { flush: true });
    }),
  );
  return { ...written, notices: caveats.notices };
});

export const main: Main = mainOf(sample, ({ path, samples, tokens, answers }) => [
  `Wrote ${counted(samples, answers ? "answer" : "sample")} of ${show(tokens, COUNT)} tokens in all to ${path}.`,
]);
