// Prints each vector's arm, for test_sha256.py to compare.
import { readFileSync } from "node:fs";
import { inCanary } from "./assign.mjs";

for (const line of readFileSync("vectors.tsv", "utf8").trim().split("\n").slice(1)) {
  const [salt, user, share] = line.split("\t");
  console.log(inCanary(salt, user, Number(share)) ? "canary" : "control");
}
