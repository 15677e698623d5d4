// Trains with the built code, and dies after a step or in the middle of a checkpoint.
import { mkdirSync, watch } from "node:fs";
import { train } from "../../dist/train/train.js";

const { recipe, killAt } = JSON.parse(process.argv[2]);
const die = () => process.kill(process.pid, "SIGKILL");
if (typeof killAt === "string") {
  mkdirSync(recipe.out, { recursive: true });
  watch(recipe.out, (_, name) => name.startsWith(`.${killAt}.`) && name.endsWith(".partial") && die()).unref();
}
console.log(JSON.stringify(await train(recipe, { onStep: ({ step }) => step === killAt && die() })));
