// Run by "reference/tokenizer_ids.py compare": counts the lines whose ids are those of transformers.
import { isDeepStrictEqual } from "node:util";
import { loadTokenizer } from "../../src/tokenizer/tokenizer.js";
import { removeScratch } from "../scratch.js";
import { folderWith, readCases } from "./cases.js";

const { texts, cases } = readCases(process.argv[2]);
for (const { name, files, plain, size } of cases) {
  const tokenizer = await loadTokenizer(folderWith(files, process.argv[2]));
  const ids = await tokenizer.encode(texts, "plain");
  const differing = texts.filter((_, line) => !isDeepStrictEqual(ids[line], plain[line]));
  console.log(`${texts.length - differing.length} of ${texts.length} lines, ${tokenizer.size} of ${size} ids: ${name}`);
  if (differing.length > 0) console.log(`  first to differ: ${JSON.stringify(differing[0])}`);
  if (differing.length > 0 || tokenizer.size !== size) process.exitCode = 1;
}
removeScratch();
