import { crashes, defineRepro } from "nccl-repro";
import { checking } from "./checks/checker.mjs";
import { collectives } from "./checks/collectives.mjs";

export default defineRepro({
  title: "The binding's collectives give the right data on four ranks",
  ranks: 4,
  symptom: crashes("SIGSEGV"),
  run: checking(collectives),
});
