// Run by extended_ids.py: extends each tokenizer in the folder, and writes the ids that cptscope gives with the result.
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { learnExtension } from "../src/tokenizer/extension.js";
import { otherKindOf } from "../src/tokenizer/symbols.js";
import { loadTokenizer } from "../src/tokenizer/tokenizer.js";

const [folder, job] = [process.argv[2], JSON.parse(readFileSync(0, "utf8"))];
for (const name of readdirSync(folder)) {
  const base = await loadTokenizer(join(folder, name, "base"));
  if (otherKindOf(base)) continue;
  const extended = join(folder, name, "extended");
  const extension = await learnExtension(base, { texts: job.corpora, most: job.added });
  await extension.saveTo(extended, job.added);
  const ids = await (await loadTokenizer(extended)).encode(job.texts, "sentence");
  writeFileSync(join(folder, name, "ours.json"), JSON.stringify({ ids, tokens: extension.tokens }));
}
