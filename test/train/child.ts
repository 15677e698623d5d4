import { mkdirSync, watch } from "node:fs";
import { train } from "../../src/train/train.js";
import { afterStep } from "./runs.js";

const { recipe, killAt } = JSON.parse(process.argv[2]);
const die = () => process.kill(process.pid, "SIGKILL");
if (typeof killAt === "string") {
  mkdirSync(recipe.out, { recursive: true });
  watch(recipe.out, (_, name) => name.startsWith(`.${killAt}.`) && name.endsWith(".partial") && die()).unref();
}
console.log(JSON.stringify(await train(recipe, { reporter: afterStep(killAt, die) })));
